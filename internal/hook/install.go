package hook

import (
	"cmp"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/ldcache"
	"nri-nvidia-driver/internal/tree"
)

const lib32Dir = tree.ContainerDir + "/" + tree.Lib32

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
		// The tree is listed on the host: in the container a volume could cover part of it.
		return c.install(os.DirFS(*hostTree), *compatFor)
	}
}

// install makes the tree that is mounted at tree.ContainerDir usable.
func (c *container) install(published fs.FS, compatFor string) error {
	sets, err := c.readSets(published)
	if err != nil {
		return err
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

// installFiles places all that is no library one by one, so that the files of
// the image and of other vendors stay visible.
func (c *container) installFiles(published fs.FS, set *librarySet) error {
	bin := "/usr/bin"
	if _, err := c.root.Stat(bin); onVolume(err) {
		bin = gkeDir + "/bin"
	}
	places := map[string]string{tree.Bin: bin, tree.Share: "/usr/share"}
	if c.isDesktop() {
		places[path.Join(tree.Lib, tree.WineDir)] = path.Join(c.defaultDir(c.machine), tree.WineDir)
		places[path.Join(tree.Lib, tree.XorgDir)] = c.xorgModuleDir()
	}
	for from, to := range places {
		err := fs.WalkDir(published, from, func(name string, entry fs.DirEntry, err error) error {
			if name == from && errors.Is(err, fs.ErrNotExist) {
				return nil
			} else if err != nil || entry.IsDir() {
				return err
			}
			return c.installFile(published, name, to+strings.TrimPrefix(name, from), set)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *container) installFile(published fs.FS, name, place string, set *librarySet) error {
	data := strings.TrimPrefix(name, tree.Share+"/")
	registry, isManifest := registries[path.Dir(data)]
	if !isManifest && data != tree.XorgConfig {
		err := c.root.Symlink(path.Join(tree.ContainerDir, name), place)
		if place == "/usr/bin/nvidia-smi" {
			return optional(place, err)
		}
		return extra(place, err)
	}
	content, err := fs.ReadFile(published, name)
	if err != nil {
		return err
	}
	if isManifest {
		return c.register(&manifest{registry: registry, name: data, content: content, set: set})
	}
	if !c.isDesktop() || len(c.read(place, maxConfSize)) > 0 {
		return nil
	}
	return c.writeAsImage(place, content)
}

// isDesktop is true of an image with an X server, and of one that may install it after its start.
func (c *container) isDesktop() bool {
	return c.root.Has(c.xorgModuleDir(), unix.S_IFDIR) ||
		slices.ContainsFunc(strings.Split(strings.ToLower(c.variable("NVIDIA_DRIVER_CAPABILITIES")), ","), func(capability string) bool {
			return slices.Contains([]string{"all", "display", "graphics"}, strings.TrimSpace(capability))
		})
}

// xorgModuleDir guesses for an image in which the server is yet to be installed.
func (c *container) xorgModuleDir() string {
	usual, redHats := "/usr/lib/"+tree.XorgDir, "/usr/lib64/"+tree.XorgDir
	if !c.root.Has(usual, unix.S_IFDIR) && c.defaultDir(c.machine) == "/usr/lib64" {
		return redHats
	}
	return usual
}
