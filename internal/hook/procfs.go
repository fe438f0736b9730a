package hook

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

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

// freezeNodes keeps NVML from changing the container's /dev.
func (c *container) freezeNodes() error {
	for _, setting := range nodeSwitches {
		// The device cgroup is what guards other GPUs, so a container can do without this.
		if err := c.turnOff(setting); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

// turnOff covers a setting's file with a read-only copy in which it is 0.
func (c *container) turnOff(setting nodeSwitch) error {
	const scratch = "/.nvidia-params"
	if !c.inOwnProcfs(setting.file) {
		return nil
	}
	original, _ := c.withVolumes.ReadFile(setting.file, maxConfSize)
	changed := bytes.Replace(original, []byte(setting.key+": 1"), []byte(setting.key+": 0"), 1)
	if bytes.Equal(original, changed) {
		return nil
	}
	if err := c.root.WriteFile(scratch, changed, 0o444); err != nil {
		return extra(scratch, err)
	}
	err := c.root.WithHandle(scratch, func(source int) error {
		return c.withVolumes.WithHandle(setting.file, func(target int) error { return bindReadOnly(source, target) })
	})
	if err != nil {
		err = fmt.Errorf("cannot cover %s: %w", setting.file, err)
	}
	// The mount keeps the content.
	return errors.Join(err, c.root.Remove(scratch))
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

func bindReadOnly(source, target int) error {
	clone, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(clone)
	if err := unix.MountSetattr(clone, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}); err != nil {
		return err
	}
	return unix.MoveMount(clone, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}
