package hook

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"runtime"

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
	// The tree is listed on the host: in the container a volume could cover part of it.
	published := os.DirFS(hostTree)
	sets, err := ldso.ReadPublished(published, c.Machine)
	if err != nil || servedByToolkit(c) {
		return err
	}
	if err = c.MountDriver(hostTree); err == nil {
		err = prepare(c, published, sets, compatFor)
	}
	if err != nil {
		c.Undo()
		return err
	}
	return cmp.Or(c.Commit(), share(c))
}

// prepare makes the tree that is mounted at layout.ContainerDir usable. It fails only
// for input past a limit, and where the loader would not find the driver.
func prepare(c *container.Container, published fs.FS, sets []*ldso.Libraries, compatFor string) error {
	loader := ldso.New(c)
	loader.PreferCompat(sets[0], compatFor)
	toFill := loader.LinkDirectories(sets[0])
	// Both halves are mostly calls into the file system, and neither needs the other's files.
	fork, done := c.Fork(), make(chan error)
	go func() { done <- installExtras(fork, published, sets[0]) }()
	update := loader.Install(sets, toFill)
	err := cmp.Or(<-done, c.OverLimit, c.CheckCommit())
	c.Join(fork)
	if err != nil {
		return err
	}
	return loader.Finish(update)
}

// installExtras adds what a container can do without, as far as the image allows.
func installExtras(c *container.Container, published fs.FS, set *ldso.Libraries) error {
	err := installFiles(ldso.New(c), published, set)
	devices.WriteProfile(c)
	devices.LinkDRMByPath(c)
	devices.FreezeGPUNodes(c)
	devices.FreezeMIGNodes(c)
	return cmp.Or(err, c.OverLimit)
}
