package cdihook

// NVIDIA's specs name a part of the driver, at the paths of the root that they describe, and each socket as it
// was then. Where that driver is the one that we publish, the container can have all that our own get.

import (
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/hook/daemons"
	"nri-nvidia-driver/internal/hook/ldso"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// PublishedTree is the host path of the driver that we publish.
const PublishedTree = layout.OperatorRoot + "/usr"

// PublishedVersion returns the driver's version if the libcuda in one of the folders is the very file that we publish.
func PublishedVersion(c *container.Container, folders []string) (version string, ok bool) {
	dir := path.Join(PublishedTree, layout.Lib)
	name, err := os.Readlink(path.Join(dir, "libcuda.so.1"))
	var published unix.Stat_t
	if err != nil || unix.Access(path.Join(PublishedTree, layout.Marker), unix.F_OK) != nil || unix.Stat(path.Join(dir, name), &published) != nil {
		return "", false
	}
	return strings.TrimPrefix(name, "libcuda.so."), slices.ContainsFunc(folders, func(folder string) bool {
		mounted, err := c.WithVolumes.Stat(path.Join("/", folder, name))
		return err == nil && mounted.ID() == rootfs.FileID{Device: published.Dev, Inode: published.Ino}
	})
}

// AllowsCompat reports whether the node suits compat libraries, and the spec has enable-cuda-compat.
// If the spec cannot be read, only that hook's file tells.
func AllowsCompat(c *container.Container) bool {
	return !hasConsumerGPU() && (c.HasFile(ldso.CompatConf) || slices.ContainsFunc(c.Spec.Hooks["createContainer"], func(hook presence.Hook) bool {
		return slices.Contains(hook.Args, "enable-cuda-compat")
	}))
}

func hasConsumerGPU() bool {
	return unix.Access(path.Join(PublishedTree, layout.NoCompatMarker), unix.F_OK) == nil
}

// StateDir returns the one whose bin holds this program, or for a copy of it the usual one.
func StateDir() string {
	self, _ := os.Executable()
	if dir := path.Dir(path.Dir(self)); unix.Access(path.Join(dir, hookcall.Dir), unix.F_OK) == nil {
		return dir
	}
	return layout.StateDir
}

// Share gives the container our relays, and with GPUDirect Storage the host's files for that.
func Share(c *container.Container) {
	stateDir := StateDir()
	for _, daemon := range relay.Exposed {
		if _, err := os.Stat(relay.Dir(stateDir, daemon, false)); err == nil {
			unmountSocket(c, daemon)
			daemons.ShareSockets(c, stateDir, daemon, relay.HostRun+daemon)
		}
	}
	// A privileged container has every node, so there it is no request.
	asked := c.Getenv("NVIDIA_GDS") == "enabled" || !slices.Contains(c.Spec.Process.Capabilities.Bounding, "CAP_SYS_ADMIN")
	if asked && c.WithVolumes.Has("/dev/nvidia-fs0", unix.S_IFCHR) {
		for _, file := range []string{layout.UdevDir, layout.CuFileConfig} {
			daemons.ShareReadOnly(c, file, file)
		}
	}
}

// unmountSocket makes room for a relay. The spec's mount misses the daemon's restarts, and lets root change the socket's mode.
func unmountSocket(c *container.Container, daemon string) {
	source, socket := path.Join(relay.ExposedDir(daemon), relay.ExposedSocket), path.Join(relay.HostRun+daemon, relay.ExposedSocket)
	root, dir, done := c.Writable(path.Dir(socket))
	defer done()
	for _, mount := range c.Spec.Mounts {
		// In a volume, the unmount could reach the host.
		if mount.Source == source && mount.Destination == socket && root.Has(dir, unix.S_IFDIR) && c.WithVolumes.Detach(socket) == nil {
			_ = root.Remove(path.Join(dir, relay.ExposedSocket))
			_ = root.Remove(dir)
		}
	}
}
