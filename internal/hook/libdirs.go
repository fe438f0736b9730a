package hook

// The directories in which programs that bypass the cache look for the driver.

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// builtInDirs returns the directories that the image's glibc searches after its
// cache, or nil if it has none for the machine. They follow from where it lies.
func (c *container) builtInDirs(machine elffile.Machine) []string {
	dirs, known := c.builtIn[machine]
	if known {
		return dirs
	}
	for _, dir := range machine.SystemLibDirs() {
		if _, ok := readLibrary(c.root, dir+"/libc.so.6", machine); ok {
			switch top := strings.TrimPrefix(dir, "/usr"); {
			case c.sameFile(dir, "/usr/lib"):
				// As on Arch, where the other names are links to it.
				dirs = []string{"/usr/lib", "/lib"}
			case top == "/lib64" || top == "/lib":
				dirs = []string{top, "/usr" + top}
			default:
				dirs = []string{top, "/usr" + top, "/lib", "/usr/lib"}
			}
			break
		}
	}
	c.builtIn[machine] = dirs
	return dirs
}

// defaultDir returns where a package would put a machine's libraries, or nothing if no program here could load them.
func (c *container) defaultDir(machine elffile.Machine) string {
	switch dirs := c.builtInDirs(machine); {
	case dirs != nil:
		return "/usr" + strings.TrimPrefix(dirs[0], "/usr")
	case machine != c.machine:
		return ""
	case c.hasMusl():
		return "/usr/lib"
	}
	return "/usr/lib64"
}

// linkLibraries gives all of a set to each directory where a program could find a part of it.
func (c *container) linkLibraries(set *librarySet, more ...string) {
	defaultDir := c.defaultDir(set.machine)
	if defaultDir == "" {
		return
	}
	dirs := []string{defaultDir}
	if set.machine == c.machine {
		dirs = append(dirs, c.otherLibDirs(set)...)
	}
	for _, dir := range append(dirs, more...) {
		c.fill(dir, set)
	}
	for _, dir := range append(more, defaultDir) {
		c.linkBackEnds(dir, set)
	}
}

// otherLibDirs returns the usual directories that the container names, or that have a driver baked in.
func (c *container) otherLibDirs(set *librarySet) (dirs []string) {
	named := c.pathsIn("LD_LIBRARY_PATH")
	if c.hasNixStore() {
		// Their wrappers name this one, where the toolkit puts the driver on most hosts.
		named = append(named, "/usr/lib64")
	}
	defaultDir := c.defaultDir(c.machine)
	for _, dir := range append(c.machine.SystemLibDirs(), layout.GKEDir+"/lib", "/usr/local/lib", "/usr/local/lib64") {
		if c.sameFile(dir, defaultDir) {
			continue
		}
		baked := slices.ContainsFunc(c.list(dir), func(entry fs.DirEntry) bool { return set.replacement(entry.Name()) != "" })
		// Every CUDA image names GKE's lib, and its lib64 with it.
		usual := !strings.HasPrefix(dir, "/usr/local/") || (dir == layout.GKEDir+"/lib" && !slices.Contains(named, layout.GKEDir+"/lib64"))
		if (baked || (usual && slices.Contains(named, dir))) && !c.isCompanionDir(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// isCompanionDir is true of a /usr/lib that holds the 32-bit libraries, as on Red Hat.
func (c *container) isCompanionDir(dir string) bool {
	return slices.ContainsFunc(c.machine.WithCompanion()[1:], func(machine elffile.Machine) bool {
		theirs := c.defaultDir(machine)
		return theirs != "" && c.sameFile(dir, theirs)
	})
}

// linkDirectories makes each directory one link to the whole set, and returns those that need a link
// for each name: one that the image has, and one that it names and so may well write to.
func (c *container) linkDirectories(set *librarySet, dirs ...string) (toFill []string) {
	var whole string
	if len(set.dirs) == 1 {
		whole = set.dirs[0]
	}
	for _, dir := range dirs {
		absent := c.isFree(dir)
		named := slices.Contains(c.pathsIn("LD_LIBRARY_PATH"), dir) || (path.Dir(dir) == layout.NixDriverDir && c.hasNixStore())
		if absent && whole != "" && !named {
			_ = c.root.AddSymlink(whole, dir)
			continue
		}
		if toFill = append(toFill, dir); absent && whole == "" {
			whole = dir
		}
	}
	return toFill
}

// fill links every name of a set in a directory, in place of the image's own.
func (c *container) fill(dir string, set *librarySet) {
	if c.holds(dir) != nil {
		return
	}
	links := maps.Clone(set.files)
	// Or a later ldconfig would point the links at a newer driver that is baked in.
	for _, entry := range c.list(dir) {
		if target := set.replacement(entry.Name()); target != "" {
			links[entry.Name()] = target
		}
	}
	if c.hasOwnIndirectGLX(dir, c.defaultDir(set.machine)) {
		delete(links, layout.IndirectGLX)
	}
	if c.root.MkdirAll(dir) != nil {
		return
	}
	into, err := c.root.Sub(dir)
	if err != nil {
		return
	}
	c.opened = append(c.opened, into)
	whole := true
	for name, target := range links {
		switch link := path.Join(dir, name); {
		case c.addLink(into, name, target):
			c.made = append(c.made, link)
		// What is in the way may be the very file of a compat set, under another name.
		case !c.sameFile(link, target) && !c.link(target, link, true):
			whole = false
		}
	}
	if info, err := into.Stat("/"); err == nil && whole {
		c.filled[info.ID()] = set
	}
}

// hasOwnIndirectGLX is true of an image that gives this name to another vendor, as Mesa's packages do.
func (c *container) hasOwnIndirectGLX(dirs ...string) bool {
	return slices.ContainsFunc(append(dirs, c.pathsIn("LD_LIBRARY_PATH")...), func(dir string) bool {
		file, err := c.root.RealPath(path.Join(dir, layout.IndirectGLX))
		return err == nil && !strings.Contains(path.Base(file), "nvidia")
	})
}

// madeLink is a symbolic link of ours in an open directory.
type madeLink struct {
	dir  *rootfs.Root
	name string
}

// addLink makes a link at a free name. It gives an earlier link with that target
// one more name if it can, which takes half the time of making another.
func (c *container) addLink(dir *rootfs.Root, name, target string) bool {
	if earlier, ok := c.links[target]; ok && unix.Linkat(earlier.dir.FD(), earlier.name, dir.FD(), name, 0) == nil {
		return true
	}
	if unix.Symlinkat(target, dir.FD(), name) != nil {
		return false
	}
	c.links[target] = madeLink{dir, name}
	return true
}

// holds returns the set that a directory was filled with, or nil.
func (c *container) holds(dir string) *librarySet {
	return c.filled[c.identify(dir)]
}

// linkBackEnds serves GBM and VDPAU, which look in a directory of their own.
func (c *container) linkBackEnds(libDir string, set *librarySet) {
	for _, backEnd := range layout.BackEnds {
		target, links := set.files[backEnd.Library], []string{path.Join(libDir, backEnd.Path)}
		if target == "" {
			continue
		}
		if kind, name := path.Split(backEnd.Path); kind == "gbm/" && set.machine == c.machine {
			for _, dir := range c.pathsIn("GBM_BACKENDS_PATH") {
				// A directory of 32-bit back ends must not get this one.
				if !c.isCompanionDir(path.Dir(dir)) {
					links = append(links, path.Join(dir, name))
					break
				}
			}
		}
		for _, link := range links {
			c.link(target, link, false)
		}
	}
}
