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

// wasPassedGPU reports whether the kubelet passed the container a GPU's node. A privileged one has
// every node anyway, but containerd lists a passed node twice, and CRI-O gives it a cgroup rule of
// its own. This inference can go once NRI shows the devices of the CRI request; v0.12.5 does not.
func (r *request) wasPassedGPU() bool {
	listed := map[string]bool{}
	for _, node := range r.gpuNodes {
		hasOwnRule := slices.ContainsFunc(r.container.GetLinux().GetResources().GetDevices(), func(rule *api.LinuxDeviceCgroup) bool {
			return rule.GetAllow() && rule.GetMajor().GetValue() == node.GetMajor() && rule.GetMinor() != nil && rule.GetMinor().GetValue() == node.GetMinor()
		})
		if !r.privileged || listed[node.GetPath()] || hasOwnRule {
			return true
		}
		listed[node.GetPath()] = true
	}
	return false
}
