package hook

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/hook/container"
)

// servedByToolkit reports whether NVIDIA's runtime, or a plugin after us, has given the container a
// driver. Both act after our decision, so only here is it certain, whatever the runtime's config says.
func servedByToolkit(c *container.Container) bool {
	var toolkitHooks []presence.Hook
	for _, hooks := range c.Spec.Hooks {
		toolkitHooks = append(toolkitHooks, slices.DeleteFunc(hooks, func(hook presence.Hook) bool { return !hook.IsToolkits() })...)
	}
	// Without the spec, which always names a root, the mounts alone decide.
	if c.Spec.Root.Path == "" {
		toolkitHooks = []presence.Hook{{Path: "nvidia-container-runtime-hook"}}
	}
	return len(toolkitHooks) > 0 && presence.InSpec(toolkitHooks, mountPoints(c))
}

// mountPoints returns those of the spec, and those that a hook has made on the root.
func mountPoints(c *container.Container) (points []string) {
	for _, mount := range c.Spec.Mounts {
		points = append(points, mount.Destination)
	}
	root, err := c.Image.Stat("/")
	if err != nil {
		return points
	}
	table, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(table)) {
		const parentID, mountPoint = 1, 4
		// Our own binds, and any that a volume shows, lie on other mounts than the root.
		if fields := strings.Fields(line); len(fields) > mountPoint && fields[parentID] == strconv.FormatUint(root.Mnt_id, 10) {
			points = append(points, fields[mountPoint])
		}
	}
	return points
}
