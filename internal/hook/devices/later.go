package devices

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/hook/container"
)

// YieldToLaterPlugins makes the node that a plugin after us has put at the path of one of ours. The runtime
// passes over it, as ours is there by then. In a user namespace it binds both, and the later one is on top.
func YieldToLaterPlugins(c *container.Container) {
	devices := c.Spec.Linux.Devices
	for i, ours := range devices {
		// Only we spell a path so, to leave it free in NRI.
		place := path.Clean(ours.Path)
		if place == ours.Path {
			continue
		}
		later := slices.IndexFunc(devices[i:], func(device container.Device) bool { return device.Path == place })
		if later >= 0 && differsOnPurpose(devices[i+later], ours) {
			replaceNode(c, devices[i+later])
		}
	}
}

// differsOnPurpose passes over a mode that comes with both owners, which is a copy of the host's.
func differsOnPurpose(theirs, ours container.Device) bool {
	return theirs.Type != ours.Type || theirs.Major != ours.Major || theirs.Minor != ours.Minor ||
		(theirs.FileMode != nil && *theirs.FileMode&0o666 != 0o666 && (theirs.UID == nil || theirs.GID == nil))
}

func replaceNode(c *container.Container, device container.Device) {
	root, name, done := c.Writable(device.Path)
	defer done()
	if root == c.Image || device.Type != "c" {
		return
	}
	or := func(value *uint32, otherwise uint32) uint32 {
		if value == nil {
			return otherwise
		}
		return *value
	}
	_ = root.Replace("mknod", name, func(dir int, name string) error {
		if err := unix.Mknodat(dir, name, unix.S_IFCHR, int(unix.Mkdev(uint32(device.Major), uint32(device.Minor)))); err != nil {
			return err
		}
		_ = unix.Fchownat(dir, name, int(or(device.UID, 0)), int(or(device.GID, 0)), 0)
		return unix.Fchmodat(dir, name, or(device.FileMode, 0o666)&0o777, 0)
	})
}
