package doctor

import (
	"fmt"
	"slices"
	"time"

	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/status"
)

// inspectTimeout is for all containers together. One whose volume hangs never answers.
const inspectTimeout = 5 * time.Second

// checkSkipped lists the running containers that asked in vain.
func (e *exam) checkSkipped() {
	if e.daemon == nil || !e.daemon.Link.Connected {
		return
	}
	// A sandbox has a kernel of its own, and no setting would help.
	listed := slices.DeleteFunc(e.daemon.Skipped, func(s status.Skipped) bool { return e.runtime.Handlers[s.Handler].Kind == cri.Other })
	slices.SortFunc(listed, func(a, b status.Skipped) int { return a.Compare(b.Names) })
	deadline := time.Now().Add(inspectTimeout)
	for _, skipped := range listed {
		why := "it asks by NVIDIA_VISIBLE_DEVICES or an annotation alone"
		if skipped.Handler != "" {
			why = fmt.Sprintf("its handler is %q", skipped.Handler)
		}
		e.warn("skipped", fmt.Sprintf("%s %s, as %s", skipped, e.describeDriver(skipped, deadline), why), remedies(skipped))
	}
	if len(listed) == 0 {
		e.pass("skipped", "none that runs asked for a GPU in vain")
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
	if skipped.NeedsSharing {
		fix += fmt.Sprintf("%sadd %q (chart: sharedGPUNamespaces), which bypasses quota\n", ratherAllot, "--shared-gpu-namespace="+skipped.Namespace)
	}
	if skipped.NeedsTrust {
		fix += fmt.Sprintf("%sadd %q (chart: trustedNamespaces), which gives that namespace any device\n", ratherAllot, "--trusted-namespace="+skipped.Namespace)
	}
	return fix + "then " + skipped.Recreate()
}
