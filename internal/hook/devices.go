package hook

import (
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// linkDRMByPath names the container's NVIDIA DRM nodes as udev does on a host.
func (c *container) linkDRMByPath() error {
	if !c.withVolumes.Has("/dev/dri", unix.S_IFDIR) {
		return nil
	}
	links := map[string]string{}
	// Until the runtime changes the root, these are the host's.
	gpus, _ := os.ReadDir("/proc/driver/nvidia/gpus")
	for _, gpu := range gpus {
		nodes, _ := os.ReadDir("/sys/bus/pci/devices/" + gpu.Name() + "/drm")
		for _, node := range nodes {
			if c.withVolumes.Has("/dev/dri/"+node.Name(), unix.S_IFCHR) {
				links["pci-"+gpu.Name()+"-"+strings.TrimRight(node.Name(), "D0123456789")] = "../" + node.Name()
			}
		}
	}
	if len(links) == 0 {
		return nil
	}
	const byPath = "/dev/dri/by-path"
	root, dir, done := c.writable(byPath)
	defer done()
	for name, target := range links {
		if err := extra(byPath, root.Symlink(target, path.Join(dir, name))); err != nil {
			return err
		}
	}
	return nil
}

// unlockSockets makes the mounts of the daemons' sockets writable, as a runtime in
// the container needs to pass them on. That is done only where it gives nothing away:
// the container could do it by itself, or its user may change nothing there anyway.
func (c *container) unlockSockets() error {
	process := &c.spec.Process
	for _, mount := range c.spec.Mounts {
		dir := path.Clean(mount.Destination)
		if dir != "/var/run/nvidia-persistenced" && dir != "/var/run/nvidia-fabricmanager" {
			continue
		}
		top, err := c.withVolumes.Stat(dir)
		socket, socketErr := c.withVolumes.Lstat(dir + "/socket")
		if err != nil || socketErr != nil || !top.IsMountRoot() || !socket.Is(unix.S_IFSOCK) {
			continue
		}
		user := process.User.UID
		powerless := process.NoNewPrivileges && user != 0 && user != top.Uid && user != socket.Uid && top.Mode&0o022 == 0
		if powerless || slices.Contains(process.Capabilities.Bounding, "CAP_SYS_ADMIN") {
			// A user namespace may have locked the flag, and the socket works without this.
			_ = c.withVolumes.WithHandle(dir, func(fd int) error {
				return unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
			})
		}
	}
	return nil
}
