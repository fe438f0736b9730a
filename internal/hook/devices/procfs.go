package devices

// Covering the module's settings in the container's /proc.

import (
	"bytes"
	"slices"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/hook/container"
)

// FreezeGPUNodes keeps NVML from changing the GPUs' nodes. As root it would create those that it misses, and
// reset their owner and mode. The device cgroup guards other GPUs, so a container can do without this.
func FreezeGPUNodes(c *container.Container) {
	turnOff(c, "/proc/driver/nvidia/params", "ModifyDeviceFiles")
}

// FreezeMIGNodes does the same for MIG's capability nodes.
func FreezeMIGNodes(c *container.Container) {
	turnOff(c, "/proc/driver/nvidia/capabilities/mig/config", "DeviceFileModify")
	turnOff(c, "/proc/driver/nvidia/capabilities/mig/monitor", "DeviceFileModify")
}

// turnOff covers a file of the module's procfs with a read-only copy in which a setting is 0.
func turnOff(c *container.Container, file, key string) {
	// Only a user namespace is shut out of the spec. It cannot make or change a node, and its /proc may be unmasked.
	if c.Spec.Root.Path == "" || !inOwnProcfs(c, file) {
		return
	}
	original, _ := c.WithVolumes.ReadFile(file, container.MaxConfigSize)
	changed := bytes.Replace(original, []byte(key+": 1"), []byte(key+": 0"), 1)
	const scratch = "/.nvidia-params"
	if bytes.Equal(original, changed) || !container.IsAbsent(c.Image, scratch) || c.Image.WriteFile(scratch, changed, 0o444) != nil {
		return
	}
	if !isMasked(&c.Spec) {
		keepUncoveredProcfs(c)
	}
	_ = c.Image.WithHandle(scratch, func(source int) error {
		return c.WithVolumes.Bind(source, file, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE})
	})
	// The mount keeps the content.
	_ = c.Image.Remove(scratch)
}

// inOwnProcfs is false on a volume, such as the host's /proc, from which a mount could spread to the host.
func inOwnProcfs(c *container.Container, file string) bool {
	info, err := c.WithVolumes.Stat(file)
	if err != nil {
		return false
	}
	var hosts unix.Stat_t
	top, err := c.WithVolumes.Lstat("/proc")
	return err == nil && info.Mnt_id == top.Mnt_id && unix.Stat("/proc", &hosts) == nil && hosts.Dev != info.ID().Device
}

// isMasked is false for a privileged container and for procMount: Unmasked. The runtime masks only after its hooks.
func isMasked(spec *container.Spec) bool {
	return slices.ContainsFunc(slices.Concat(spec.Linux.MaskedPaths, spec.Linux.ReadonlyPaths), func(masked string) bool {
		return layout.Within(masked, "/proc") || layout.Within("/proc", masked)
	})
}

// keepUncoveredProcfs lets rootless engines and sandboxes mount a procfs of their own. The kernel allows that only
// while the namespace has one with no file covered. It need not be reachable, so this one is hidden.
func keepUncoveredProcfs(c *container.Container) {
	const hider, hidden = layout.SocketDir + "/hidden", layout.SocketDir + "/hidden/proc"
	if info, err := c.WithVolumes.Lstat("/proc"); err != nil || !info.IsMountRoot() {
		return
	}
	// This fails once it is hidden, so an earlier cover is never copied.
	if container.MakeMountPoint(c.Image, hider) != nil || container.MakeMountPoint(c.Image, hidden) != nil {
		return
	}
	_ = c.Image.WithHandle(hider, func(dir int) error {
		// Taken first, this shows the empty mount point.
		empty, err := unix.OpenTree(dir, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
		if err != nil {
			return err
		}
		defer unix.Close(empty)
		if err := c.WithVolumes.WithHandle("/proc", func(proc int) error {
			return c.Image.Bind(proc, hidden, unix.MountAttr{Propagation: unix.MS_PRIVATE})
		}); err != nil {
			return err
		}
		return c.Image.Attach(empty, hider)
	})
}
