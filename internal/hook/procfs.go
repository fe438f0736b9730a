package hook

import (
	"bytes"

	"golang.org/x/sys/unix"
)

// nodeSwitch is a setting in the module's procfs. While it is 1, NVML that runs
// as root creates the nodes that it misses, and resets their owner and mode.
type nodeSwitch struct{ file, key string }

var (
	gpuNodes     = nodeSwitch{"/proc/driver/nvidia/params", "ModifyDeviceFiles"}
	nodeSwitches = []nodeSwitch{
		gpuNodes,
		{"/proc/driver/nvidia/capabilities/mig/config", "DeviceFileModify"},
		{"/proc/driver/nvidia/capabilities/mig/monitor", "DeviceFileModify"},
	}
)

// freezeNodes keeps NVML from changing the container's /dev. The device cgroup
// is what guards other GPUs, so a container can do without this.
func (c *container) freezeNodes() {
	for _, setting := range nodeSwitches {
		c.turnOff(setting)
	}
}

// turnOff covers a setting's file with a read-only copy in which it is 0.
func (c *container) turnOff(setting nodeSwitch) {
	if !c.inOwnProcfs(setting.file) {
		return
	}
	original, _ := c.withVolumes.ReadFile(setting.file, maxConfSize)
	changed := bytes.Replace(original, []byte(setting.key+": 1"), []byte(setting.key+": 0"), 1)
	const scratch = "/.nvidia-params"
	if bytes.Equal(original, changed) || !c.isFree(scratch) || c.root.WriteFile(scratch, changed, 0o444) != nil {
		return
	}
	_ = c.root.WithHandle(scratch, func(source int) error {
		return c.withVolumes.Bind(source, setting.file, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE})
	})
	// The mount keeps the content.
	_ = c.root.Remove(scratch)
}

// inOwnProcfs is false on a volume, such as the host's /proc, from which a mount could spread to the host.
func (c *container) inOwnProcfs(file string) bool {
	info, err := c.withVolumes.Stat(file)
	if err != nil {
		return false
	}
	var hosts unix.Stat_t
	top, err := c.withVolumes.Lstat("/proc")
	return err == nil && info.Mnt_id == top.Mnt_id && unix.Stat("/proc", &hosts) == nil && hosts.Dev != info.ID().Device
}
