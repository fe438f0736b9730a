package nri

import (
	"maps"
	"slices"

	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/inject"
)

// noteSkipped keeps a container for doctor if another setting would have served it. It finds
// the narrowest by deciding again with each. Like showSkipped, it needs the mutex.
func (p *Plugin) noteSkipped(c missed.Container, reason inject.Reason) (kept bool) {
	skipped := status.Skipped{Names: c.Names(), ID: c.Spec.GetId(), PID: c.Spec.GetPid()}
	policy := p.Policy
	if reason == inject.ReasonRuntimeHandler {
		skipped.Handler = c.Pod.GetRuntimeHandler()
		policy.ServedHandlers = []string{skipped.Handler}
		reason = inject.Decide(policy, p.Snapshot(), c.Pod, c.Spec).Reason
	}
	if reason == inject.ReasonNotEntitled {
		policy.SharedGPUNamespaces = []string{skipped.Namespace}
		skipped.NeedsTrust = inject.Decide(policy, p.Snapshot(), c.Pod, c.Spec).Reason == inject.ReasonNotEntitled
		skipped.NeedsSharing = !skipped.NeedsTrust
	} else if skipped.Handler == "" || reason == inject.ReasonNoRequest || reason == inject.ReasonVoid {
		return false
	}
	p.skipped[skipped.ID] = skipped
	return true
}

func (p *Plugin) forgetSkipped(id string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if _, listed := p.skipped[id]; listed {
		delete(p.skipped, id)
		p.showSkipped()
	}
}

func (p *Plugin) showSkipped() { p.Monitor.SetSkipped(slices.Collect(maps.Values(p.skipped))) }
