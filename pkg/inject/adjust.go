package inject

import (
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
		if usable(present[node.Path], node) || !s.hasRoomFor(node.Path) {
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
		call := &api.Hook{Path: hook.Path, Args: hook.Args, Env: hook.Env, Timeout: api.Int(hook.Timeout)}
		if !s.allotted {
			// The runtime's timeout would fail the container, so the hook times itself out.
			call.Args, call.Timeout = append(slices.Clip(call.Args), layout.OptionalFlag), nil
		}
		adjustment.AddHooks(&api.Hooks{CreateContainer: []*api.Hook{call}})
	}
	return adjustment
}

// hasRoomFor is false inside a volume, where the runtime would leave the node behind or fail to
// make it. A volume from the host's /dev has the node already, and needs only the cgroup rule.
func (r *request) hasRoomFor(node string) bool {
	volume := r.volumeOver(node)
	return volume == nil || layout.Within(volume.GetSource(), "/dev")
}

// usable reports whether a container's node has the live numbers and lets any user in.
// CRI-O gives no mode, which runc and crun take for 0666.
func usable(have *api.LinuxDevice, want *specs.DeviceNode) bool {
	return have.GetType() == want.Type && have.GetMajor() == want.Major && have.GetMinor() == want.Minor &&
		(have.GetFileMode() == nil || have.GetFileMode().GetValue()&0o666 == 0o666)
}

// IsOptional reports whether a container was served without an allotment. It starts
// even if the hook cannot add the driver, so its spec does not show that it has one.
func IsOptional(container *api.Container) bool {
	return slices.ContainsFunc(container.GetHooks().GetCreateContainer(), func(hook *api.Hook) bool {
		return layout.InstalledBy(hook.GetArgs()) != "" && slices.Contains(hook.GetArgs(), layout.OptionalFlag)
	})
}
