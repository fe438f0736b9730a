package inject

import (
	"path"
	"slices"

	"github.com/containerd/nri/pkg/api"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/internal/driver/layout"
)

// adjust spells CDI edits out as devices and hooks, because containerd 2.0, and 1.7 before
// 1.7.30, drop CDI names that come from a plugin. Names can be used once neither is supported.
func (s *selection) adjust() *api.ContainerAdjustment {
	adjustment := &api.ContainerAdjustment{}
	present := map[string]*api.LinuxDevice{}
	for _, device := range s.container.GetLinux().GetDevices() {
		present[device.GetPath()] = device
	}
	for _, node := range s.edits.DeviceNodes {
		if stays(present[node.Path], node) || !s.hasRoomFor(node.Path) {
			continue
		}
		if present[node.Path] != nil {
			// If an earlier plugin added it, NRI would take ours for a conflict.
			adjustment.RemoveDevice(node.Path)
		}
		present[node.Path] = &api.LinuxDevice{Path: node.Path, Type: node.Type, Major: node.Major, Minor: node.Minor, FileMode: api.FileMode(node.FileMode)}
		adjustment.AddDevice(present[node.Path])
	}
	for _, hook := range s.edits.Hooks {
		if slices.ContainsFunc(s.container.GetHooks().GetCreateContainer(), func(other *api.Hook) bool { return slices.Equal(other.GetArgs(), hook.Args) }) {
			// Another daemon has added this class.
			continue
		}
		call := &api.Hook{Path: hook.Path, Args: hook.Args, Env: hook.Env, Timeout: api.Int(hook.Timeout)}
		if !s.allotted {
			// The runtime's timeout would fail the container, so the hook times itself out.
			call.Args, call.Timeout = append(slices.Clip(call.Args), layout.OptionalFlag), nil
		}
		adjustment.AddHooks(&api.Hooks{CreateContainer: []*api.Hook{call}})
	}
	return adjustment
}

// hasRoomFor is false inside a volume, where the runtime would leave the node behind, fail to make it, or
// cover what the pod has put there. A volume that shows the host's own node needs only the cgroup rule.
func (r *request) hasRoomFor(node string) bool {
	volume := r.volumeOver(node)
	return volume == nil || path.Clean(volume.GetSource()) == path.Clean(volume.GetDestination())
}

// stays is false if the container lacks a node, or has a copy of the host's that is stale or shuts some users out.
// Anything else at that path was put there on purpose, as a proxy or to hide the device.
func stays(have *api.LinuxDevice, want *specs.DeviceNode) bool {
	switch {
	case have == nil:
		return false
	case have.GetType() != want.Type || have.GetMinor() != want.Minor:
		return true
	case have.GetMajor() != want.Major:
		return !isDynamic(have.GetMajor()) || !isDynamic(want.Major)
	}
	// A runtime copies the host's mode together with its owner. CRI-O gives no mode, which runc and crun take for 0666.
	return have.GetFileMode() == nil || have.GetFileMode().GetValue()&0o666 == 0o666 || have.GetUid() == nil || have.GetGid() == nil
}

// isDynamic is true of the majors that the kernel hands out anew each time that a module is loaded.
func isDynamic(major int64) bool {
	return (234 <= major && major <= 254) || (384 <= major && major <= 511)
}

// IsOptional reports whether a container was served without an allotment. It starts
// even if the hook cannot add the driver, so its spec does not show that it has one.
func IsOptional(container *api.Container) bool {
	return slices.ContainsFunc(container.GetHooks().GetCreateContainer(), func(hook *api.Hook) bool {
		return layout.InstalledBy(hook.GetArgs()) != "" && slices.Contains(hook.GetArgs(), layout.OptionalFlag)
	})
}
