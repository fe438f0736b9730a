package hook

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
)

// servedByToolkit reports whether NVIDIA's runtime, or a plugin after us, has given the container a
// driver. Both act after our decision, so only here is it certain, whatever the runtime's config says.
func (c *container) servedByToolkit(set *librarySet) bool {
	// Without the spec, which always names a root, the mounts alone decide.
	if c.spec.Root.Path != "" && !c.hasToolkitHook() {
		return false
	}
	// The legacy hook is on every container of its runtime, also those to which it gives nothing.
	return slices.ContainsFunc(c.mountPoints(), func(point string) bool {
		// The toolkit mounts each library under its full version.
		name := path.Base(point)
		_, version, _ := strings.Cut(name, ".so.")
		return set.files[name] != "" && strings.Contains(version, ".")
	})
}

// mountPoints returns those of the spec, and those that a hook has made on the root.
func (c *container) mountPoints() (points []string) {
	for _, mount := range c.spec.Mounts {
		points = append(points, mount.Destination)
	}
	root, err := c.root.Stat("/")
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

func (c *container) hasToolkitHook() bool {
	for _, hooks := range c.spec.Hooks {
		for _, hook := range hooks {
			if layout.IsToolkitHook(hook.Args) || strings.HasPrefix(path.Base(hook.Path), "nvidia-container-") {
				return true
			}
		}
	}
	return false
}
