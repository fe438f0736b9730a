package hook

import (
	"cmp"
	"errors"
	"flag"
	"io/fs"
	"os"
	"runtime"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/ldcache"
)

const lib32Dir = layout.ContainerDir + "/" + layout.Lib32

// installCommand puts the driver into a container.
func installCommand(flags *flag.FlagSet) func(*container) error {
	hostTree := flags.String("tree", "", "")
	// Without it, the image's forward-compatibility libraries are not considered.
	compatFor := flags.String("cuda-compat-for", "", "")
	share := shareCommand(flags)
	return func(c *container) error {
		if *hostTree == "" {
			return errors.New("install needs --tree")
		}
		// One for each half of the work.
		runtime.GOMAXPROCS(2)
		// The tree is listed on the host: in the container a volume could cover part of it.
		published := os.DirFS(*hostTree)
		sets, err := c.readSets(published)
		if err != nil {
			return err
		}
		if c.servedByToolkit() {
			return nil
		}
		if err = c.mountDriver(*hostTree); err == nil {
			err = c.prepare(published, sets, *compatFor)
		}
		if err != nil {
			c.undo()
			return err
		}
		return cmp.Or(c.replaceBakedFiles(), share(c))
	}
}

// prepare makes the tree that is mounted at layout.ContainerDir usable. It fails only
// for input past a limit, and where the loader would not find the driver.
func (c *container) prepare(published fs.FS, sets []*librarySet, compatFor string) error {
	c.preferCompat(sets[0], compatFor)
	toFill := c.linkDirectories(sets[0], layout.GKEDir+"/lib64", layout.NixDriverDir+"/lib")
	// Both halves are mostly calls into the file system, and neither needs the other's files.
	other, rest := c.twin(), make(chan error)
	go func() { rest <- other.installRest(published, sets[0]) }()
	update := c.installLibraries(sets, toFill)
	err := cmp.Or(<-rest, c.overLimit, c.checkReplaceable())
	c.originals = other.originals
	c.made, c.replacements = append(c.made, other.made...), append(c.replacements, other.replacements...)
	if err != nil {
		return err
	}
	// The loader needs the cache or the default directory, and a volume may cover either.
	if err = c.updateLoader(update); c.holds(c.defaultDir(c.machine)) != nil && !update.listsBakedDriver {
		return c.overLimit
	}
	return err
}

// installRest adds what a container can do without, as far as the image lets it.
func (c *container) installRest(published fs.FS, set *librarySet) error {
	err := c.installFiles(published, set)
	c.limitGraphics()
	c.linkDRMByPath()
	c.freezeNodes()
	return cmp.Or(err, c.overLimit)
}

func (c *container) installLibraries(sets []*librarySet, toFill []string) loaderUpdate {
	defer func() {
		for _, dir := range c.opened {
			dir.Close()
		}
	}()
	var dirs []string
	var entries []ldcache.Entry
	for _, set := range sets {
		dirs, entries = append(dirs, set.dirs...), append(entries, set.entries...)
		c.linkLibraries(set, toFill...)
		toFill = nil
	}
	c.teachNix(sets, entries)
	return c.planLoader(dirs, entries)
}
