// Package devices fits what the driver's libraries see to the device nodes that a container was given.
package devices

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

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
	if !inOwnProcfs(c, file) {
		return
	}
	original, _ := c.WithVolumes.ReadFile(file, container.MaxConfigSize)
	changed := bytes.Replace(original, []byte(key+": 1"), []byte(key+": 0"), 1)
	const scratch = "/.nvidia-params"
	if bytes.Equal(original, changed) || !container.IsAbsent(c.Image, scratch) || c.Image.WriteFile(scratch, changed, 0o444) != nil {
		return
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

const profile = "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf"

// WriteProfile writes an application profile that keeps EGL and Vulkan from listing GPUs that the container cannot open.
func WriteProfile(c *container.Container) {
	entries, _ := c.WithVolumes.ReadDir("/dev", container.MaxEntries)
	var mask uint64
	for _, entry := range entries {
		number, isNVIDIA := strings.CutPrefix(entry.Name(), "nvidia")
		if _, err := strconv.ParseUint(number, 10, 8); !isNVIDIA || err != nil {
			continue
		}
		if info, err := c.WithVolumes.Lstat("/dev/" + entry.Name()); err == nil && info.Is(unix.S_IFCHR) {
			mask |= 1 << info.Rdev_minor
		}
	}
	// An image that was saved from a container has that container's profile.
	if mask == 0 || (!c.CanOverwrite(profile) && !bytes.Contains(c.Read(profile, container.MaxConfigSize), []byte(`"_container_"`))) {
		return
	}
	content := fmt.Appendf(nil, `{
  "profiles": [{"name": "_container_", "settings": ["EGLVisibleDGPUDevices", %#x]}],
  "rules": [{"pattern": [], "profile": "_container_"}]
}
`, mask)
	_ = c.Image.WriteFile(profile, content, 0o444)
}

// LinkDRMByPath names the container's NVIDIA DRM nodes as udev does on a host.
func LinkDRMByPath(c *container.Container) {
	if !c.WithVolumes.Has("/dev/dri", unix.S_IFDIR) {
		return
	}
	links := map[string]string{}
	// Until the runtime changes the root, these are the host's.
	gpus, _ := os.ReadDir("/proc/driver/nvidia/gpus")
	for _, gpu := range gpus {
		nodes, _ := os.ReadDir("/sys/bus/pci/devices/" + gpu.Name() + "/drm")
		for _, node := range nodes {
			if c.WithVolumes.Has("/dev/dri/"+node.Name(), unix.S_IFCHR) {
				links["pci-"+gpu.Name()+"-"+strings.TrimRight(node.Name(), "D0123456789")] = "../" + node.Name()
			}
		}
	}
	if len(links) == 0 {
		return
	}
	root, dir, done := c.Writable("/dev/dri/by-path")
	defer done()
	for name, target := range links {
		_ = root.Symlink(target, path.Join(dir, name))
	}
}
