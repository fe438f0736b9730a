package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/status"
)

// lookTimeout is for all containers together. One whose volume hangs never answers.
const lookTimeout = 5 * time.Second

// checkSkipped lists the running containers that asked in vain.
func (e *exam) checkSkipped() {
	if e.skipped == nil {
		return
	}
	// A sandbox has a kernel of its own, and no setting would help.
	listed := slices.DeleteFunc(e.skipped, func(s status.Skipped) bool { return e.runtime.Handlers[s.Handler].Kind == cri.Other })
	slices.SortFunc(listed, func(a, b status.Skipped) int { return a.Compare(b.Names) })
	deadline := time.Now().Add(lookTimeout)
	for _, skipped := range listed {
		why := "it asks by NVIDIA_VISIBLE_DEVICES or an annotation alone"
		if skipped.Handler != "" {
			why = fmt.Sprintf("its handler is %q", skipped.Handler)
		}
		e.warn("skipped", fmt.Sprintf("%s %s, as %s", skipped, e.fateOf(skipped, deadline), why), remedies(skipped))
	}
	if len(listed) == 0 {
		e.pass("skipped", "none that runs asked for a GPU in vain")
	}
}

// fateOf tells a container that would lose its GPU with the toolkit from one that never had any.
func (e *exam) fateOf(skipped status.Skipped, deadline time.Time) string {
	const unknown = "gets no driver from us"
	fate := make(chan string, 1)
	go func() {
		switch sight, err := (presence.Host{Root: e.root}).Inspect(presence.Target{ID: skipped.ID, PID: skipped.PID}); {
		case sight.HasDriver:
			fate <- "has a driver from elsewhere, and would get none from us"
		case err != nil:
			fate <- unknown
		default:
			fate <- "runs with no driver"
		}
	}()
	select {
	case known := <-fate:
		return known
	case <-time.After(time.Until(deadline)):
		return unknown
	}
}

// A pod that the device plugin has served by the variable alone looks the same, and must not be given more.
const ratherAllot = "if it needs a GPU, request nvidia.com/gpu and have the device plugin pass device nodes; failing that, "

// advice is for each flag that may serve a container.
var advice = map[string]string{
	"--serve-handler": "to move it over, " + afterMoving + "point its RuntimeClass at the default handler (chart: runtimeClass.create), " +
		"or make its handler plain runc and set %q (chart: serveHandlers)",
	"--shared-gpu-namespace": ratherAllot + "add %q (chart: sharedGPUNamespaces), which bypasses quota",
	"--trusted-namespace":    ratherAllot + "add %q (chart: trustedNamespaces), which gives that namespace any device",
}

func remedies(skipped status.Skipped) string {
	var lines []string
	for _, flag := range skipped.Flags {
		name, _, _ := strings.Cut(flag, "=")
		// A later release's daemon may name a flag that this one does not know.
		lines = append(lines, fmt.Sprintf(cmp.Or(advice[name], "set %q"), flag))
	}
	return strings.Join(append(lines, "then "+skipped.Recreate()), "\n")
}
