package ldso

// What ldconfig would add to an image's cache, except where that would change which file a name loads.

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// legacySubdirs are searched by glibc before 2.37, nested in any order.
var legacySubdirs = []string{"tls", "x86_64", "haswell", "xeon_phi", "avx512_1", "i686", "sse2", "aarch64", "atomics"}

// candidate is a library in one of the image's directories, or in a subdirectory of it for some CPUs.
type candidate struct {
	ldcache.Entry
	libDir rootfs.FileID
}

// missingFrom returns what ldconfig would add to a cache, given the directories in ld.so.conf.
func (l *Loader) missingFrom(cache *ldcache.Cache, configured []string) (entries []ldcache.Entry) {
	system := slices.Concat(l.BuiltInDirs(l.Machine), []string{"/lib", "/usr/lib"})
	if l.BuiltInDirs(l.Machine) == nil {
		system = l.Machine.SystemLibDirs()
	}
	known := coveredBy(cache, l.Machine)
	var candidates []candidate
	for _, dir := range l.distinct(slices.Concat(configured, system)) {
		found := l.scanWithHWCaps(dir, known)
		if set := l.filledWith(dir); set != nil {
			for _, entry := range set.entries {
				entries = append(entries, ldcache.Entry{Name: entry.Name, Path: dir + "/" + entry.Name, Flags: entry.Flags})
			}
			found = slices.DeleteFunc(found, func(shipped candidate) bool { return set.Has(shipped.Name) })
		}
		candidates = append(candidates, found...)
	}
	for _, machine := range l.Machine.WithCompanion() {
		entries = append(entries, l.withoutShadowing(machine, candidates)...)
	}
	return entries
}

// covered holds the native names in the image's cache, and the paths of its other entries.
type covered map[string]bool

func coveredBy(cache *ldcache.Cache, machine elffile.Machine) covered {
	known := make(covered, cache.Len())
	for entry := range cache.All() {
		if entry.Flags == ldcache.Flags(machine) {
			known[entry.Name] = true
		} else {
			known[entry.Path] = true
		}
	}
	return known
}

// describes reports whether the cache covers a file, as libz.so.1 covers
// libz.so.1.3. Not opening those is most of the hook's speed.
func (known covered) describes(dir string, entry fs.DirEntry) bool {
	for name := entry.Name(); !known[name] && !known[dir+"/"+name]; {
		name = name[:strings.LastIndexByte(name, '.')]
		if entry.Type() == fs.ModeSymlink || !strings.Contains(name, ".so.") {
			return false
		}
	}
	return true
}

// scanWithHWCaps is scan for a directory and its glibc-hwcaps subdirectories, which come first.
func (l *Loader) scanWithHWCaps(unsafeDir string, known covered) (found []candidate) {
	libDir := l.FileID(unsafeDir)
	for _, level := range append(l.hwcapsLevels(unsafeDir), "") {
		for _, entry := range l.scan(hwcapsDir(unsafeDir, level), level, known) {
			found = append(found, candidate{entry, libDir})
		}
	}
	return found
}

func (l *Loader) hwcapsLevels(unsafeDir string) (levels []string) {
	for _, entry := range l.List(unsafeDir + "/glibc-hwcaps") {
		if name := entry.Name(); !strings.HasPrefix(name, ".") && !strings.Contains(name, ":") {
			levels = append(levels, name)
		}
	}
	slices.Sort(levels)
	return levels
}

func hwcapsDir(dir, level string) string {
	if level == "" {
		return dir
	}
	return dir + "/glibc-hwcaps/" + level
}

// scan returns the entries that ldconfig would make of a directory and the cache
// lacks. Where ldconfig would make a missing link, the entry has the file itself.
func (l *Loader) scan(unsafeDir, level string, known covered) (found []ldcache.Entry) {
	var unknown []fs.DirEntry
	for _, entry := range l.List(unsafeDir) {
		if IsLibraryName(entry.Name()) && !known.describes(unsafeDir, entry) {
			unknown = append(unknown, entry)
		}
	}
	slices.SortFunc(unknown, func(a, b fs.DirEntry) int { return ldcache.CompareNames(l.Machine, b.Name(), a.Name()) })
	position := map[string]int{}
	for _, entry := range unknown {
		l.checkCacheSize(l.scannedBytes)
		if !l.WithinLimits() {
			return nil
		}
		name := entry.Name()
		file := unsafeDir + "/" + name
		elf, ok := ReadLibrary(l.Image, file, l.Machine.WithCompanion()...)
		if !ok {
			continue
		}
		soname := elf.SONAME
		if entry.Type() == fs.ModeSymlink && strings.HasSuffix(name, ".so") && strings.HasPrefix(soname, name) {
			soname = name
		}
		// The newest comes first. A file of that very name overrules it, except under glibc-hwcaps.
		switch i, seen := position[soname]; {
		case known[soname] && elf.Machine == l.Machine, known[unsafeDir+"/"+soname]:
		case !seen:
			position[soname], l.scannedBytes = len(found), l.scannedBytes+max(len(file), len(soname))
			found = append(found, ldcache.Entry{Name: soname, Path: file, Flags: ldcache.Flags(elf.Machine), HWCapsDir: level})
		case name == soname && level == "":
			found[i].Path, found[i].Flags = file, ldcache.Flags(elf.Machine)
		}
	}
	return found
}

// IsLibraryName reports whether ldconfig would look at a file of this name.
func IsLibraryName(name string) bool {
	leftover := strings.Contains(name, ";") || strings.HasSuffix(name, ".dpkg-new") || strings.HasSuffix(name, ".dpkg-tmp")
	return (strings.HasPrefix(name, "lib") || strings.HasPrefix(name, "ld-")) && strings.Contains(name, ".so") && !leftover
}

// ReadLibrary reads a shared library's headers. Its SONAME defaults to its file name.
func ReadLibrary(root *rootfs.Root, unsafePath string, machines ...elffile.Machine) (*elffile.File, bool) {
	elf, done, err := elffile.Open(root, unsafePath, machines...)
	defer done()
	if err != nil || !elf.Shared {
		return nil, false
	}
	if elf.SONAME == "" {
		elf.SONAME = path.Base(unsafePath)
	}
	return elf, true
}

// withoutShadowing returns a machine's entries for the candidates. The loader reads the cache
// before the built-in directories, so a new entry could shadow a file there.
func (l *Loader) withoutShadowing(machine elffile.Machine, candidates []candidate) (entries []ldcache.Entry) {
	var names []string
	byName := map[string][]candidate{}
	for _, found := range candidates {
		if found.Flags != ldcache.Flags(machine) {
			continue
		}
		if byName[found.Name] == nil {
			names = append(names, found.Name)
		}
		byName[found.Name] = append(byName[found.Name], found)
	}
	if len(names) == 0 {
		return nil
	}
	builtIn := l.builtInFiles(machine, byName)
	for _, name := range names {
		entries = append(entries, l.keepBuiltInFirst(builtIn[name], byName[name])...)
	}
	return entries
}

// builtInFiles returns, for the wanted names, the files in the first built-in directory that has the name.
func (l *Loader) builtInFiles(machine elffile.Machine, wanted map[string][]candidate) map[string][]candidate {
	found := map[string][]candidate{}
	var visit func(dir, level string, libDir rootfs.FileID, depth int)
	visit = func(dir, level string, libDir rootfs.FileID, depth int) {
		for _, entry := range l.List(dir) {
			name := entry.Name()
			if known := found[name]; wanted[name] != nil && (known == nil || known[0].libDir == libDir) {
				found[name] = append(known, candidate{ldcache.Entry{Path: dir + "/" + name, HWCapsDir: level}, libDir})
			} else if depth > 0 && slices.Contains(legacySubdirs, name) {
				// No entry of ours has this level, so the name stays with the loader's own search.
				visit(dir+"/"+name, "legacy", libDir, depth-1)
			}
		}
	}
	for _, dir := range l.distinct(l.BuiltInDirs(machine)) {
		libDir := l.FileID(dir)
		for _, level := range l.hwcapsLevels(dir) {
			visit(hwcapsDir(dir, level), level, libDir, 0)
		}
		const maxLegacyDepth = 4
		visit(dir, "", libDir, maxLegacyDepth)
	}
	return found
}

// keepBuiltInFirst orders the entries of one name so that the loader takes the file that it
// takes without them. If no order does that, it returns none.
func (l *Loader) keepBuiltInFirst(builtIn, candidates []candidate) []ldcache.Entry {
	var first, rest []ldcache.Entry
	for _, found := range candidates {
		switch {
		case builtIn == nil && found.HWCapsDir != "", builtIn != nil && found.libDir == builtIn[0].libDir:
			first = append(first, found.Entry)
		case found.HWCapsDir == "":
			rest = append(rest, found.Entry)
		}
	}
	if builtIn == nil {
		slices.SortStableFunc(first, func(a, b ldcache.Entry) int { return strings.Compare(a.HWCapsDir, b.HWCapsDir) })
		return append(first, rest...)
	}
	if !slices.EqualFunc(first, builtIn, func(entry ldcache.Entry, file candidate) bool {
		return entry.HWCapsDir == file.HWCapsDir && l.SameFile(entry.Path, file.Path)
	}) {
		return nil
	}
	if first[len(first)-1].HWCapsDir != "" {
		// On another CPU the loader goes on to its next directory.
		return first
	}
	return append(first, rest...)
}

// distinct keeps the first name of each directory that the image has.
func (l *Loader) distinct(unsafeDirs []string) []string {
	seen := map[rootfs.FileID]bool{{}: true}
	return slices.DeleteFunc(slices.Clone(unsafeDirs), func(dir string) bool {
		id := l.FileID(dir)
		repeated := seen[id]
		seen[id] = true
		return repeated
	})
}
