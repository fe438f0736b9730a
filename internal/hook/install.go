package hook

import (
	"cmp"
	"errors"
	"flag"
	"io/fs"
	"os"
	"runtime"

	"nri-nvidia-driver/internal/ldcache"
	"nri-nvidia-driver/internal/tree"
)

const lib32Dir = tree.ContainerDir + "/" + tree.Lib32

// installCommand puts the driver into a container.
// Its flags cannot grow: during a rollback, this release's daemon calls an earlier release's hook.
func installCommand(flags *flag.FlagSet) func(*container) error {
	hostTree := flags.String("tree", "", "")
	// Without it, the image's forward-compatibility libraries are not considered.
	compatFor := flags.String("cuda-compat-for", "", "")
	return func(c *container) error {
		if *hostTree == "" {
			return errors.New("install needs --tree")
		}
		// One for each half of the work.
		runtime.GOMAXPROCS(2)
		return c.install(*hostTree, *compatFor)
	}
}

// install makes the tree that is mounted at tree.ContainerDir usable.
func (c *container) install(hostTree, compatFor string) error {
	// The tree is listed on the host: in the container a volume could cover part of it.
	published := os.DirFS(hostTree)
	sets, err := c.readSets(published)
	if err != nil {
		return err
	}
	if c.servedByToolkit(sets[0]) {
		return c.withdraw(hostTree)
	}
	c.preferCompat(sets[0], compatFor)
	toFill, err := c.linkDirectories(sets[0], gkeDir+"/lib64", nixDriverDir+"/lib")
	if err != nil {
		return err
	}
	// Both halves are mostly calls into the file system, and neither needs the other's files.
	other, rest := c.twin(), make(chan error)
	go func() { rest <- other.installRest(published, sets[0]) }()
	err = c.installLibraries(sets, toFill)
	return cmp.Or(err, c.overLimit, <-rest)
}

func (c *container) installRest(published fs.FS, set *librarySet) error {
	if err := c.installFiles(published, set); err != nil {
		return err
	}
	for _, step := range []func() error{c.limitGraphics, c.linkDRMByPath, c.freezeNodes, c.unlockSockets} {
		if err := step(); err != nil {
			return err
		}
	}
	return c.overLimit
}

func (c *container) installLibraries(sets []*librarySet, toFill []string) error {
	defer func() {
		for _, dir := range c.opened {
			dir.Close()
		}
	}()
	var dirs []string
	var entries []ldcache.Entry
	for _, set := range sets {
		dirs, entries = append(dirs, set.dirs...), append(entries, set.entries...)
		if err := c.linkLibraries(set, toFill...); err != nil {
			return err
		}
		toFill = nil
	}
	if err := c.teachNix(sets, entries); err != nil {
		return err
	}
	// The loader needs the cache or the default directory, and a volume may cover either.
	explain := required
	if c.holds(c.defaultDir(c.machine)) != nil {
		explain = extra
	}
	return c.updateLoader(dirs, entries, explain)
}
