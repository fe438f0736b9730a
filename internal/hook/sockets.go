package hook

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// unlockSockets makes the mounts of the daemons' sockets writable, as a runtime in
// the container needs to pass them on. That is done only for a container that is
// trusted with mounts, or that has no means to change anything there.
func (c *container) unlockSockets() error {
	process := &c.spec.Process
	// A program's file capabilities can give a user any of the bounding set.
	mayGainPower := !process.NoNewPrivileges ||
		slices.ContainsFunc(process.Capabilities.Bounding, func(name string) bool { return name != "CAP_NET_BIND_SERVICE" })
	for _, mount := range c.spec.Mounts {
		dir := path.Clean(mount.Destination)
		isDaemons := dir == "/var/run/nvidia-persistenced" || dir == "/var/run/nvidia-fabricmanager"
		// A pod can mount the same directory itself, but cannot ask for this option.
		isOurs := slices.Contains(mount.Options, "nosuid") && strings.HasSuffix(mount.Source, strings.TrimPrefix(dir, "/var"))
		if !isDaemons || !isOurs {
			continue
		}
		// The image's links and the pod's volumes may lead from there to another mount.
		source, sourceErr := hostID(mount.Source)
		top, err := c.withVolumes.Stat(dir)
		if err != nil || sourceErr != nil || top.ID() != source {
			continue
		}
		socket, err := c.withVolumes.Lstat(dir + "/socket")
		user := process.User.UID
		powerless := err == nil && !mayGainPower && user != 0 && user != top.Uid && user != socket.Uid && top.Mode&0o022 == 0
		if powerless || slices.Contains(process.Capabilities.Bounding, "CAP_SYS_ADMIN") {
			// A user namespace may have locked the flag, and the socket works without this.
			_ = c.withVolumes.WithHandle(dir, func(fd int) error {
				return unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
			})
		}
	}
	return nil
}
