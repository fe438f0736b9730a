package hook

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const profile = "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf"

// limitGraphics keeps EGL and Vulkan from listing GPUs that the container cannot open.
func (c *container) limitGraphics() {
	entries, _ := c.withVolumes.ReadDir("/dev", maxEntries)
	var mask uint64
	for _, entry := range entries {
		number, isNVIDIA := strings.CutPrefix(entry.Name(), "nvidia")
		if _, err := strconv.ParseUint(number, 10, 8); !isNVIDIA || err != nil {
			continue
		}
		if info, err := c.withVolumes.Lstat("/dev/" + entry.Name()); err == nil && info.Is(unix.S_IFCHR) {
			mask |= 1 << info.Rdev_minor
		}
	}
	// An image that was saved from a container has that one's.
	if mask == 0 || (!c.isVacant(profile) && !bytes.Contains(c.read(profile, maxConfSize), []byte(`"_container_"`))) {
		return
	}
	content := fmt.Appendf(nil, `{
  "profiles": [{"name": "_container_", "settings": ["EGLVisibleDGPUDevices", %#x]}],
  "rules": [{"pattern": [], "profile": "_container_"}]
}
`, mask)
	_ = c.root.WriteFile(profile, content, 0o444)
}
