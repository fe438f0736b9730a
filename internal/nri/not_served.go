package nri

// What doctor is told of the containers that asked in vain.

import (
	"maps"
	"path"
	"slices"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/inject"
)

// findRemedy returns nil unless another setting would have served a container. It finds the narrowest by deciding again with each.
func (p *Plugin) findRemedy(c missed.Container, decision inject.Decision) *status.Skipped {
	if decision.Reason != inject.ReasonNotEntitled && decision.Reason != inject.ReasonRuntimeHandler {
		return nil
	}
	skipped := &status.Skipped{Names: c.Names(), ID: c.Spec.GetId(), PID: c.Spec.GetPid()}
	policy, reason := p.Policy(), decision.Reason
	decide := func() inject.Reason { return inject.Decide(policy, p.Snapshot(), c.Pod, c.Spec).Reason }
	if reason == inject.ReasonRuntimeHandler {
		skipped.Handler = c.Pod.GetRuntimeHandler()
		policy.ServedHandlers = []string{skipped.Handler}
		reason = decide()
	}
	if reason != inject.ReasonNotEntitled {
		if reason == inject.ReasonNoRequest || reason == inject.ReasonVoid {
			return nil
		}
		return skipped
	}
	policy.SharedGPUNamespaces = []string{skipped.Namespace}
	switch {
	case skipped.Handler == "" && isDevicePlugin(c):
		skipped.DevicePlugin = true
	case decision.ControlOnly:
		skipped.ControlOnly = true
	case decide() == inject.ReasonNotEntitled:
		skipped.NeedsTrust = true
	case decision.NamesClass:
		skipped.NeedsClass = true
	default:
		skipped.NeedsSharing = true
	}
	return skipped
}

func isDevicePlugin(c missed.Container) bool {
	return slices.ContainsFunc(c.Spec.GetMounts(), func(m *api.Mount) bool { return path.Clean(m.GetDestination()) == kubelet.PluginDir })
}

// skippedKey is the ID of what must stop for a container's entry to go. A device plugin's outlasts its crashes.
func skippedKey(c missed.Container) string {
	if isDevicePlugin(c) {
		return c.Pod.GetId()
	}
	return c.Spec.GetId()
}

func (p *Plugin) forgetSkipped(id string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if _, listed := p.skipped[id]; listed {
		delete(p.skipped, id)
		p.showSkipped()
	}
}

// showSkipped needs the mutex.
func (p *Plugin) showSkipped() { p.Monitor.SetSkipped(slices.Collect(maps.Values(p.skipped))) }
