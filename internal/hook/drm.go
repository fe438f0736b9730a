package hook

import (
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// linkDRMByPath names the container's NVIDIA DRM nodes as udev does on a host.
func (c *container) linkDRMByPath() {
	if !c.withVolumes.Has("/dev/dri", unix.S_IFDIR) {
		return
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
		return
	}
	root, dir, done := c.writable("/dev/dri/by-path")
	defer done()
	for name, target := range links {
		_ = root.Symlink(target, path.Join(dir, name))
	}
}
