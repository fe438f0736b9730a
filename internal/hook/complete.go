package hook

import (
	"nri-nvidia-driver/internal/hook/cdihook"
	"nri-nvidia-driver/internal/hook/container"
)

// complete adds the rest of the published driver to the part that a spec of NVIDIA's has mounted in some folders.
// If that cannot be done, the image is as it was, and the container can do with the part.
func complete(c *container.Container, folders []string) (done bool) {
	compatFor, published := cdihook.PublishedVersion(c, folders)
	if !published {
		return false
	}
	if !cdihook.AllowsCompat(c) {
		compatFor = ""
	}
	err := install(c.Fork(), cdihook.PublishedTree, compatFor, neverFails(cdihook.Share))
	if err != nil {
		state, _ := c.State()
		reportShortfall(state.ID, "only the files that its CDI spec lists: "+err.Error())
	}
	return err == nil
}
