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
		_ = root.AddSymlink(target, path.Join(dir, name))
	}
}
