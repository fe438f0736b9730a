package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
)

// afterMoving goes before any advice that takes the toolkit away.
const afterMoving = `first take the steps under "Before you move" in docs/moving.md, without which GPU pods lose their driver ` +
	"(the device plugin needs compatWithCPUManager); only then "

// checkHandlers holds the settings against what the runtime really runs.
func (e *exam) checkHandlers(ctx context.Context) {
	const name = "handlers"
	var err error
	if e.runtime, err = (cri.Runtime{Host: e.root, Path: e.cfg.CRISocket}).Config(ctx); err != nil {
		// Podman's and Docker's hosts have no CRI, and lack nothing.
		if len(e.cfg.Policy.ServedHandlers) > 0 || errors.Is(err, cri.ErrNoConfig) {
			e.explain(name, Warn, problem.Extend(err, "so its handlers are not checked"))
		}
		return
	}
	before := len(e.checks)
	if usual := e.runtime.Handlers[e.runtime.DefaultHandler]; usual.Kind == cri.NVIDIA {
		e.warn(name, fmt.Sprintf("the default handler %q is NVIDIA's runtime (%q), which serves containers in our stead, "+
			"and gives any of them the GPUs that its NVIDIA_VISIBLE_DEVICES names", e.runtime.DefaultHandler, usual.Program),
			afterMoving+"make runc or crun the default "+e.system.editRuntime)
	}
	for _, served := range e.cfg.Policy.ServedHandlers {
		switch handler := e.runtime.Handlers[served]; handler.Kind {
		case cri.Plain:
		case cri.Unknown:
			e.warn(name, fmt.Sprintf("the runtime has no handler %q, so no pod that asks for it starts here", served),
				"drop it from --serve-handler, or add it as a copy of the default one "+e.system.editRuntime)
		case cri.NVIDIA:
			e.warn(name, fmt.Sprintf("handler %q is still NVIDIA's runtime (%q), so its containers get the toolkit's driver", served, handler.Program),
				"to move this node over, "+afterMoving+"make that handler a copy of the runc one "+e.system.editRuntime)
		case cri.Other:
			e.warn(name, fmt.Sprintf("handler %q runs %q, which is not known as plain runc", served, handler.Program),
				"unless its containers run on the host's kernel, drop it from --serve-handler")
		}
	}
	if len(e.checks) == before {
		e.pass(name, fmt.Sprintf("the default is %q, and neither it nor a served one is NVIDIA's runtime", e.runtime.DefaultHandler))
	}
}

// inspectTimeout is for all containers together. One whose volume hangs never answers.
const inspectTimeout = 5 * time.Second

// checkSkipped lists the running containers that were denied a GPU.
func (e *exam) checkSkipped() {
	if e.daemon == nil || !e.daemon.Link.Connected {
		return
	}
	// A sandbox has a kernel of its own, and no setting would help. A device plugin has a check of its own.
	listed := slices.DeleteFunc(slices.Clone(e.daemon.Skipped), func(s status.Skipped) bool {
		return e.runtime.Handlers[s.Handler].Kind == cri.Other || s.DevicePlugin
	})
	slices.SortFunc(listed, func(a, b status.Skipped) int { return a.Compare(b.Names) })
	deadline := time.Now().Add(inspectTimeout)
	for _, skipped := range listed {
		why := "it asks by NVIDIA_VISIBLE_DEVICES or an annotation alone"
		if skipped.Handler != "" {
			why = fmt.Sprintf("its handler is %q", skipped.Handler)
		} else if skipped.ControlOnly {
			why = status.ControlOnlyCause
		}
		e.warn("skipped", fmt.Sprintf("%s %s, as %s", skipped, e.describeDriver(skipped, deadline), why), remedies(skipped))
	}
	if len(listed) == 0 {
		e.pass("skipped", "no running container was denied a GPU")
	}
}

// describeDriver tells a container that would lose its GPU with the toolkit from one that never had any.
func (e *exam) describeDriver(skipped status.Skipped, deadline time.Time) string {
	const unknown = "gets no driver from us"
	described := make(chan string, 1)
	go func() {
		switch found, err := (presence.Host{Root: e.root}).Inspect(presence.Target{ID: skipped.ID, PID: skipped.PID}); {
		case found.HasDriver:
			described <- "has a driver from elsewhere, and would get none from us"
		case err != nil:
			described <- unknown
		default:
			described <- "runs with no driver"
		}
	}()
	select {
	case known := <-described:
		return known
	case <-time.After(time.Until(deadline)):
		return unknown
	}
}

// A pod that the device plugin has served by the variable alone looks the same, and must not be given more.
const ratherAllot = "if it needs a GPU, request nvidia.com/gpu and have the device plugin pass device nodes; failing that, "

func remedies(skipped status.Skipped) (fix string) {
	if skipped.Handler != "" {
		fix = fmt.Sprintf("to move it over, %spoint its RuntimeClass at the default handler (chart: runtimeClass.create), "+
			"or make its handler plain runc and set %q (chart: serveHandlers)\n", afterMoving, "--serve-handler="+skipped.Handler)
	}
	if skipped.ControlOnly {
		fix += status.ControlOnlyFix + "\n"
	}
	if skipped.NeedsClass {
		fix += fmt.Sprintf("%sadd %q (chart: runtimeClassNamespaces), which bypasses quota\n", ratherAllot, "--runtime-class-namespace="+skipped.Namespace)
	}
	if skipped.NeedsSharing {
		fix += fmt.Sprintf("%sadd %q (chart: sharedGPUNamespaces), which bypasses quota\n", ratherAllot, "--shared-gpu-namespace="+skipped.Namespace)
	}
	if skipped.NeedsTrust {
		fix += fmt.Sprintf("%sadd %q (chart: trustedNamespaces), which gives that namespace any device\n", ratherAllot, "--trusted-namespace="+skipped.Namespace)
	}
	return fix + "then " + skipped.Recreate()
}
