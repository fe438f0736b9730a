package missed

import (
	"maps"
	"slices"

	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/inject"
)

// skipOf finds the narrowest settings that would serve a container, by deciding again with each.
// It is false for one that is served, or asks for nothing.
func (h *Healer) skipOf(c container, reason inject.Reason) (skipped status.Skipped, asked bool) {
	policy, namespace := h.Policy, c.pod.GetNamespace()
	try := func(flag string) {
		reason = inject.Decide(policy, h.Snapshot(), c.pod, c.spec).Reason
		skipped.Flags = append(skipped.Flags, flag)
	}
	if reason == inject.ReasonRuntimeHandler {
		skipped.Handler = c.pod.GetRuntimeHandler()
		policy.ServedHandlers = []string{skipped.Handler}
		try("--serve-handler=" + skipped.Handler)
	}
	if reason == inject.ReasonNotEntitled {
		policy.SharedGPUNamespaces = []string{namespace}
		if try("--shared-gpu-namespace=" + namespace); reason == inject.ReasonNotEntitled {
			skipped.Flags[len(skipped.Flags)-1] = "--trusted-namespace=" + namespace
		}
	}
	skipped.Names, skipped.ID, skipped.PID = c.names(), c.spec.GetId(), c.spec.GetPid()
	return skipped, len(skipped.Flags) > 0 && reason != inject.ReasonNoRequest && reason != inject.ReasonVoid
}

// noteSkipped keeps a container for doctor, if a setting would have served it.
func (h *Healer) noteSkipped(c container, decision inject.Decision) {
	if skipped, asked := h.skipOf(c, decision.Reason); asked {
		h.mutex.Lock()
		defer h.mutex.Unlock()
		h.skipped[c.spec.GetId()] = skipped
		h.showSkipped()
	}
}

// showSkipped needs the mutex.
func (h *Healer) showSkipped() {
	h.Monitor.SetSkipped(slices.AppendSeq([]status.Skipped{}, maps.Values(h.skipped)))
}
