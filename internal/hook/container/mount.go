package container

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// MountDriver mounts the published tree in the container's own root, from which nothing propagates to the host.
func (c *Container) MountDriver(hostTree string) error {
	err := MakeMountPoint(c.Image, layout.ContainerDir)
	if IsOnVolume(err) && c.WithVolumes.Has(path.Join(layout.ContainerDir, layout.Marker), unix.S_IFREG) {
		// A CDI spec has brought it already.
		return nil
	}
	if IsOnVolume(err) {
		return fmt.Errorf("the driver needs %s, which the image's links lead into the volume%s; mount that elsewhere",
			layout.ContainerDir, c.volumeOver(layout.ContainerDir))
	} else if err != nil {
		return ExplainWrite(layout.ContainerDir, err)
	}
	if err := BindFromHost(hostTree, c.Image, layout.ContainerDir, unix.MS_PRIVATE); err != nil {
		return fmt.Errorf("cannot mount the driver: %w; create the container again", err)
	}
	c.mounted = true
	return nil
}

// volumeOver names the volume that holds a path, if the spec shows it.
func (c *Container) volumeOver(unsafePath string) string {
	holder, err := c.WithVolumes.Stat(unsafePath)
	if err != nil && unsafePath != "/" {
		return c.volumeOver(path.Dir(unsafePath))
	}
	for _, mount := range c.Spec.Mounts {
		if info, statErr := c.WithVolumes.Stat(mount.Destination); err == nil && statErr == nil && info.Mnt_id == holder.Mnt_id {
			return fmt.Sprintf(" at %.100q", mount.Destination)
		}
	}
	return ""
}

// MakeMountPoint makes a directory. It refuses a link, through which the mount would hide another directory.
func MakeMountPoint(root *rootfs.Root, unsafeDir string) error {
	if err := root.MkdirAll(unsafeDir); err != nil {
		return err
	}
	info, err := root.Lstat(unsafeDir)
	if err == nil && !info.Is(unix.S_IFDIR) {
		return unix.ENOTDIR
	}
	return err
}

// BindFromHost mounts a path of the host read-only. The host is in view until the runtime changes the root.
func BindFromHost(hostPath string, root *rootfs.Root, unsafeTarget string, propagation uint64) error {
	source, err := os.OpenFile(hostPath, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	return root.Bind(int(source.Fd()), unsafeTarget, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: propagation})
}

// Writable returns the root through which a path may be changed, and the path within it. That is the
// image, or a tmpfs that the runtime made for the container: /dev, and on a read-only root perhaps more.
func (c *Container) Writable(unsafePath string) (root *rootfs.Root, name string, done func()) {
	for _, top := range []string{"/dev", "/run", "/var/run", "/tmp"} {
		if name, under := strings.CutPrefix(path.Clean("/"+unsafePath), top+"/"); under && c.isOwnTmpfs(top) {
			if own, err := c.WithVolumes.Sub(top); err == nil {
				return own.OwnMount(), name, own.Close
			}
		}
	}
	return c.Image, unsafePath, func() {}
}

// isOwnTmpfs tells the runtime's fresh tmpfs from a volume. The host's mounts are
// still in view, so a volume's file system is mounted at least twice.
func (c *Container) isOwnTmpfs(dir string) bool {
	info, err := c.WithVolumes.Stat(dir)
	if err != nil || !info.IsMountRoot() {
		return false
	}
	var system unix.Statfs_t
	if c.WithVolumes.WithHandle(dir, func(fd int) error { return unix.Fstatfs(fd, &system) }) != nil || system.Type != unix.TMPFS_MAGIC {
		return false
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	return bytes.Count(mounts, fmt.Appendf(nil, " %d:%d /", info.Dev_major, info.Dev_minor)) == 1
}
