package hook

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/hook/devices"
	"nri-nvidia-driver/internal/hook/ldso"
)

// install puts the driver into a container. If it must give up, it leaves the image as it was.
func install(c *container.Container, hostTree, compatFor string, share action) error {
	if hostTree == "" {
		return errors.New("install needs --tree")
	}
	// One for each goroutine of prepare.
	runtime.GOMAXPROCS(2)
	published := readTree(hostTree, c.Machine)
	err := c.MountDriver(hostTree)
	sets, readErr := published.libraries()
	if err = cmp.Or(readErr, err); err == nil {
		err = prepare(c, published, sets, compatFor)
	}
	if err != nil {
		c.Undo()
		return err
	}
	// Undo could not take these back.
	devices.YieldToLaterPlugins(c)
	devices.FreezeGPUNodes(c)
	devices.FreezeMIGNodes(c)
	return cmp.Or(c.Commit(), share(c))
}

// prepare makes the tree that is mounted at layout.ContainerDir usable. It fails only
// for input past a limit, and where the loader would not find the driver.
func prepare(c *container.Container, published tree, sets []*ldso.Libraries, compatFor string) error {
	loader := ldso.New(c)
	loader.PreferCompat(sets[0], compatFor)
	toFill := loader.LinkDirectories(sets[0])
	// Both halves are mostly calls into the file system, and neither needs the other's files.
	fork, done := c.Fork(), make(chan error)
	go func() { done <- installExtras(fork, published, sets[0], toFill) }()
	update := loader.Install(sets, toFill)
	err := cmp.Or(<-done, c.OverLimit, c.CheckCommit())
	c.Join(fork)
	if err != nil {
		return err
	}
	return loader.Finish(update)
}

// installExtras adds what a container can do without, as far as the image allows.
func installExtras(c *container.Container, published tree, set *ldso.Libraries, toFill []string) error {
	loader := ldso.New(c)
	// Now, while the other half only reads, and does not yet hold these directories' locks.
	loader.AddFreeBackEnds(set, toFill)
	files, err := published.files()
	installFiles(loader, set, files)
	devices.WriteProfile(c)
	devices.LinkDRMByPath(c)
	return cmp.Or(err, c.OverLimit)
}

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
