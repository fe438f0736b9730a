package inject

import (
	"slices"

	"github.com/containerd/nri/pkg/api"
)

// isAllotted is the rule for whether a container was allotted a GPU. Such a container
// waits for the driver. Any other may only have its image's variable, and starts without.
func isAllotted(r *request, g grant) bool {
	switch g.reason {
	case ReasonDevicePlugin, ReasonDeviceNode, ReasonDeviceMount:
		return true
	case ReasonAnnotation, ReasonSharedNamespace, ReasonRuntimeClass:
		return g.annotated && !declines(g.names)
	case ReasonPrivileged:
		return (r.wasPassedGPU() || len(r.mounted) > 0) && !declines(r.visible)
	case ReasonDriverRootMount:
		return r.wasPassedGPU()
	case ReasonHasDriver:
		return r.wasPassedGPU() && !r.foreignRuntime && !IsOptional(r.container)
	}
	return false
}

func (r *request) wasPassedGPU() bool { return slices.ContainsFunc(r.gpuNodes, r.wasPassed) }

// wasPassed reports whether the container has a node for more than its privilege, which brings every node.
// containerd lists one that the kubelet passes twice, and CRI-O and CDI give it a cgroup rule of its own.
// This inference can go once NRI shows the devices of the CRI request; v0.12.5 does not.
func (r *request) wasPassed(node *api.LinuxDevice) bool {
	listed := 0
	for _, other := range r.container.GetLinux().GetDevices() {
		if other.GetPath() == node.GetPath() {
			listed++
		}
	}
	isOwnRule := func(rule *api.LinuxDeviceCgroup) bool {
		return rule.GetAllow() && rule.GetMajor().GetValue() == node.GetMajor() && rule.GetMinor() != nil && rule.GetMinor().GetValue() == node.GetMinor()
	}
	return !r.privileged || listed > 1 || slices.ContainsFunc(r.container.GetLinux().GetResources().GetDevices(), isOwnRule)
}
