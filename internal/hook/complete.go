package hook

import (
	"nri-nvidia-driver/internal/hook/cdihook"
	"nri-nvidia-driver/internal/hook/container"
)

// complete adds the rest of the published driver to the part that a spec of NVIDIA's has mounted in some folders.
// The container can do without, and an install that gives up leaves the image as it was.
func complete(c *container.Container, folders []string) {
	compatFor, published := cdihook.PublishedVersion(c, folders)
	if !published {
		return
	}
	if !cdihook.AllowsCompat(c) {
		compatFor = ""
	}
	_ = install(c.Fork(), cdihook.PublishedTree, compatFor, neverFails(cdihook.Share))
}
