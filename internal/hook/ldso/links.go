package ldso

// Where the libraries are linked, for programs that bypass the cache.

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// linkLibraries gives all of a set to each directory where a program could find a part of it.
func (l *Loader) linkLibraries(set *Libraries, more []string) {
	defaultDir := l.DefaultDir(set.machine)
	if defaultDir == "" {
		return
	}
	named := l.EnvPaths("LD_LIBRARY_PATH")
	own := l.findOwn(set, slices.Concat(named, l.systemDirs(set)))
	var others []string
	if set.machine == l.Machine {
		others = l.otherLibDirs(set)
		if len(own) > 0 {
			more = slices.Concat(more, l.unlinkDirectories())
		}
	}
	// Interposers and patch scripts expect the host's library in the default directory. Only where LD_LIBRARY_PATH
	// names that directory does it lead to the container's copy, which it would otherwise hide.
	inDefault := maps.Clone(own)
	maps.DeleteFunc(inDefault, func(_ string, library ownLibrary) bool {
		return library.verdict == interposer || !slices.ContainsFunc(named, func(dir string) bool { return l.SameFile(dir, defaultDir) })
	})
	l.fill(defaultDir, set, set.with(inDefault))
	for _, dir := range append(others, more...) {
		offered := set.with(own)
		// The host's file must not lie beside an interposer, as a later ldconfig would point the SONAME at it.
		maps.DeleteFunc(offered.files, func(name, _ string) bool {
			soname := set.sonames[LinkerName(name)]
			return own[soname].verdict == interposer && name != soname && name != LinkerName(name)
		})
		if dir == layout.GKEDir+"/lib64" && slices.Contains(named, dir) && l.hasOtherRoutes() {
			offered = offered.only(l.neededInGKEDir(set, named))
		}
		l.fill(dir, set, offered)
	}
	l.backEnds = append(l.backEnds, l.backEndsOf(set, more)...)
}

// hasOtherRoutes reports whether the loader finds the whole driver with no variable.
func (l *Loader) hasOtherRoutes() bool {
	return l.unreadable == nil && l.BuiltInDirs(l.Machine) != nil && l.filledWith(l.DefaultDir(l.Machine)) != nil && !l.HasNixStore()
}

// isNamedByPath is true of what programs and manifests for GKE spell with its directory, and of what must match libcuda.
func isNamedByPath(name string) bool {
	return slices.ContainsFunc([]string{
		"libcuda", "libnvidia-ml.", "libGLX_nvidia.", "libEGL_nvidia.", "libnvidia-opencl.",
		"libnvidia-ptxjitcompiler.", "libnvidia-nvvm", "libnvidia-gpucomp.", "libnvidia-tileiras.", "libnvidia-pkcs11",
	}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// neededInGKEDir chooses the links for the directory that every CUDA image names. Each outranks the cache, and with
// it any library that the container adds later. So the rest are there only to hide one that cannot work.
func (l *Loader) neededInGKEDir(set *Libraries, named []string) func(name string) bool {
	toHide := map[string]bool{}
	for _, dir := range named {
		for _, name := range l.holdingsOf(set, dir).unusable {
			toHide[LinkerName(name)] = true
		}
	}
	return func(name string) bool {
		return isNamedByPath(name) || toHide[LinkerName(name)] || path.Dir(set.files[name]) == set.compatDir
	}
}

// otherLibDirs returns the usual directories that the container names, or in which the image ships a driver.
func (l *Loader) otherLibDirs(set *Libraries) (dirs []string) {
	named := l.EnvPaths("LD_LIBRARY_PATH")
	if l.HasNixStore() {
		// Nix's wrappers name this one, where the toolkit puts the driver on most hosts.
		named = append(named, "/usr/lib64")
	}
	defaultDir := l.DefaultDir(l.Machine)
	for _, dir := range append(l.Machine.SystemLibDirs(), layout.GKEDir+"/lib", "/usr/local/lib", "/usr/local/lib64") {
		if l.SameFile(dir, defaultDir) {
			continue
		}
		hasDriver := slices.ContainsFunc(l.List(dir), func(entry fs.DirEntry) bool { return set.replacement(entry.Name()) != "" })
		// Every CUDA image names GKE's lib, and its lib64 with it.
		usual := !strings.HasPrefix(dir, "/usr/local/") || (dir == layout.GKEDir+"/lib" && !slices.Contains(named, layout.GKEDir+"/lib64"))
		if (hasDriver || (usual && slices.Contains(named, dir))) && !l.isCompanionDir(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// LinkDirectories makes GKE's and Nix's directories links to the whole set. It returns those that need
// a link for each name instead, because the image has them, or names them and so may write to them.
func (l *Loader) LinkDirectories(set *Libraries) (toFill []string) {
	var whole string
	if len(set.dirs) == 1 {
		whole = set.dirs[0]
	}
	for _, dir := range []string{layout.GKEDir + "/lib64", layout.NixDriverDir + "/lib"} {
		absent := container.IsAbsent(l.Image, dir)
		named := slices.Contains(l.EnvPaths("LD_LIBRARY_PATH"), dir) || (path.Dir(dir) == layout.NixDriverDir && l.HasNixStore())
		if absent && whole != "" && !named {
			if l.Image.AddSymlink(whole, dir) == nil {
				l.linkedWhole = append(l.linkedWhole, dir)
			}
			continue
		}
		toFill = append(toFill, dir)
		if absent && whole == "" {
			whole = dir
		}
	}
	return toFill
}

// unlinkDirectories takes back the links of LinkDirectories, which would hide the container's own libraries.
func (l *Loader) unlinkDirectories() (toFill []string) {
	for _, dir := range l.linkedWhole {
		_ = l.Image.Remove(dir)
	}
	toFill, l.linkedWhole = l.linkedWhole, nil
	return toFill
}

// fill links the offered names of a set in a directory, in place of those that cannot work.
func (l *Loader) fill(dir string, whole, offered *Libraries) {
	// A new directory is listed while it is empty, so our links are never taken for the image's.
	if l.filledWith(dir) != nil || l.Image.MkdirAll(dir) != nil {
		return
	}
	set := offered.with(l.findOwn(whole, []string{dir}))
	links := maps.Clone(set.files)
	// Another version's files are replaced too, as a later ldconfig would point the links at the newest.
	for _, entry := range l.List(dir) {
		if target := set.replacement(entry.Name()); target != "" {
			links[entry.Name()] = target
		}
	}
	if l.hasOwnIndirectGLX(dir, l.DefaultDir(set.machine)) {
		delete(links, layout.IndirectGLX)
	}
	into, err := l.Image.Sub(dir)
	if err != nil {
		return
	}
	l.opened = append(l.opened, into)
	complete := true
	for name, target := range links {
		switch link := path.Join(dir, name); {
		case l.addLink(into, name, target):
			l.RecordCreated(link)
		// What is in the way may be the very file of a compat set, under another name.
		case !l.SameFile(link, target) && !l.Link(target, link, true):
			complete = false
		}
	}
	if id := l.FileID(dir); complete && id != (rootfs.FileID{}) {
		l.filled[id] = set
	}
}

// hasOwnIndirectGLX is true of an image that gives this name to another vendor, as Mesa's packages do.
func (l *Loader) hasOwnIndirectGLX(dirs ...string) bool {
	return slices.ContainsFunc(append(dirs, l.EnvPaths("LD_LIBRARY_PATH")...), func(dir string) bool {
		file, err := l.Image.RealPath(path.Join(dir, layout.IndirectGLX))
		return err == nil && !strings.Contains(path.Base(file), "nvidia")
	})
}

// madeLink is a symbolic link of ours in an open directory.
type madeLink struct {
	dir  *rootfs.Root
	name string
}

// addLink makes a link at a free name. It hard-links an earlier link with that target
// if it can, which takes half the time of making another.
func (l *Loader) addLink(dir *rootfs.Root, name, target string) bool {
	if earlier, ok := l.links[target]; ok && unix.Linkat(earlier.dir.FD(), earlier.name, dir.FD(), name, 0) == nil {
		return true
	}
	if unix.Symlinkat(target, dir.FD(), name) != nil {
		return false
	}
	l.links[target] = madeLink{dir, name}
	return true
}

// filledWith returns the set that a directory was filled with, or nil.
func (l *Loader) filledWith(dir string) *Libraries {
	return l.filled[l.FileID(dir)]
}

// WillExist reports whether a path leads to a library once all are linked.
func (l *Loader) WillExist(set *Libraries, unsafePath string) bool {
	dir := path.Dir(unsafePath)
	linked := (dir == layout.GKEDir+"/lib64" && isNamedByPath(path.Base(unsafePath))) ||
		l.SameFile(dir, l.DefaultDir(l.Machine)) || slices.Contains(l.otherLibDirs(set), dir)
	return (linked && set.Has(path.Base(unsafePath))) || l.WithVolumes.Has(unsafePath, unix.S_IFREG)
}
