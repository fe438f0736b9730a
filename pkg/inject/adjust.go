package inject

import (
	"slices"

	"github.com/containerd/nri/pkg/api"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/pkg/cdi"
)

// adjust spells CDI edits out as mounts, devices and hooks, because older
// containerd drops CDI names that come from a plugin.
func adjust(r *request, common specs.ContainerEdits, devices []*cdi.Device) *api.ContainerAdjustment {
	adjustment := &api.ContainerAdjustment{}
	present := map[string]*api.LinuxDevice{}
	for _, device := range r.container.GetLinux().GetDevices() {
		present[device.GetPath()] = device
	}
	apply := func(edits specs.ContainerEdits) {
		for _, node := range edits.DeviceNodes {
			if !usable(present[node.Path], node) {
				if present[node.Path] != nil {
					// If an earlier plugin added it, NRI would take ours for a conflict.
					adjustment.RemoveDevice(node.Path)
				}
				present[node.Path] = &api.LinuxDevice{Path: node.Path, Type: node.Type, Major: node.Major, Minor: node.Minor, FileMode: api.FileMode(node.FileMode)}
				adjustment.AddDevice(present[node.Path])
			}
		}
		for _, mount := range edits.Mounts {
			if r.hasRoomFor(mount.ContainerPath) {
				adjustment.AddMount(&api.Mount{Source: mount.HostPath, Destination: mount.ContainerPath, Type: mount.Type, Options: mount.Options})
			}
		}
		for _, hook := range edits.Hooks {
			adjustment.AddHooks(&api.Hooks{CreateContainer: []*api.Hook{{Path: hook.Path, Args: hook.Args, Env: hook.Env, Timeout: api.Int(hook.Timeout)}}})
		}
	}
	apply(common)
	for _, device := range devices {
		apply(device.Edits)
	}
	return adjustment
}

// hasRoomFor is false where the pod mounts something itself, and inside a
// read-only volume, in which the runtime could make no mount point.
func (r *request) hasRoomFor(destination string) bool {
	volume := r.volumeOver(destination)
	return volume == nil || (samePlace(volume.GetDestination()) != samePlace(destination) && !slices.Contains(volume.GetOptions(), "ro"))
}

// usable reports whether a container's node has the live numbers and lets any user in.
// CRI-O gives no mode, which runc and crun take for 0666.
func usable(have *api.LinuxDevice, want *specs.DeviceNode) bool {
	return have.GetType() == want.Type && have.GetMajor() == want.Major && have.GetMinor() == want.Minor &&
		(have.GetFileMode() == nil || have.GetFileMode().GetValue()&0o666 == 0o666)
}
