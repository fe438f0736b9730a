package hook

// What ldconfig would add to an image's cache, short of changing what a name loads.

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
	home rootfs.FileID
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
	name := entry.Name()
	for !known[name] {
		if known[dir+"/"+name] {
			break
		}
		name = name[:strings.LastIndexByte(name, '.')]
		if entry.Type() == fs.ModeSymlink || !strings.Contains(name, ".so.") {
			return false
		}
	}
	return true
}

// scanWithHWCaps is scan for a directory and its glibc-hwcaps subdirectories, which come first.
func (c *container) scanWithHWCaps(unsafeDir string, known covered) (found []candidate) {
	home := c.identify(unsafeDir)
	for _, level := range append(c.hwcapsLevels(unsafeDir), "") {
		for _, entry := range c.scan(hwcapsDir(unsafeDir, level), level, known) {
			found = append(found, candidate{entry, home})
		}
	}
	return found
}

func (c *container) hwcapsLevels(unsafeDir string) (levels []string) {
	for _, entry := range c.list(unsafeDir + "/glibc-hwcaps") {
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
func (c *container) scan(unsafeDir, level string, known covered) (found []ldcache.Entry) {
	var unknown []fs.DirEntry
	for _, entry := range c.list(unsafeDir) {
		if isLibraryName(entry.Name()) && !known.describes(unsafeDir, entry) {
			unknown = append(unknown, entry)
		}
	}
	slices.SortFunc(unknown, func(a, b fs.DirEntry) int { return ldcache.CompareNames(c.machine, b.Name(), a.Name()) })
	position := map[string]int{}
	for _, entry := range unknown {
		if c.checkCacheSize(c.scannedBytes); !c.mayGoOn() {
			return nil
		}
		name := entry.Name()
		file := unsafeDir + "/" + name
		elf, ok := readLibrary(c.root, file, c.machine.WithCompanion()...)
		if !ok {
			continue
		}
		soname := elf.SONAME
		if entry.Type() == fs.ModeSymlink && strings.HasSuffix(name, ".so") && strings.HasPrefix(soname, name) {
			soname = name
		}
		// The newest comes first. A file of that very name overrules it, except under glibc-hwcaps.
		switch i, seen := position[soname]; {
		case known[soname] && elf.Machine == c.machine, known[unsafeDir+"/"+soname]:
		case !seen:
			position[soname], c.scannedBytes = len(found), c.scannedBytes+max(len(file), len(soname))
			found = append(found, ldcache.Entry{Name: soname, Path: file, Flags: ldcache.Flags(elf.Machine), HWCapsDir: level})
		case name == soname && level == "":
			found[i].Path, found[i].Flags = file, ldcache.Flags(elf.Machine)
		}
	}
	return found
}

func isLibraryName(name string) bool {
	leftover := strings.Contains(name, ";") || strings.HasSuffix(name, ".dpkg-new") || strings.HasSuffix(name, ".dpkg-tmp")
	return (strings.HasPrefix(name, "lib") || strings.HasPrefix(name, "ld-")) && strings.Contains(name, ".so") && !leftover
}

// readLibrary takes a library with no SONAME to have its file's name.
func readLibrary(root *rootfs.Root, unsafePath string, machines ...elffile.Machine) (*elffile.File, bool) {
	file, size, err := root.OpenRegular(unsafePath)
	if err != nil {
		return nil, false
	}
	defer file.Close()
	elf, err := elffile.Read(file, size, machines...)
	if err != nil || !elf.Shared {
		return nil, false
	}
	if elf.SONAME == "" {
		elf.SONAME = path.Base(unsafePath)
	}
	return elf, true
}

// withoutTakeovers returns a machine's entries for the candidates. The cache is asked
// before the built-in directories, so an entry could take a name from a file there.
func (c *container) withoutTakeovers(machine elffile.Machine, candidates []candidate) (entries []ldcache.Entry) {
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
	incumbents := c.incumbents(machine, byName)
	for _, name := range names {
		entries = append(entries, c.yieldTo(incumbents[name], byName[name])...)
	}
	return entries
}

// incumbents returns, for the wanted names, what lies in the first built-in directory that has the name.
func (c *container) incumbents(machine elffile.Machine, wanted map[string][]candidate) map[string][]candidate {
	found := map[string][]candidate{}
	var visit func(dir, level string, home rootfs.FileID, depth int)
	visit = func(dir, level string, home rootfs.FileID, depth int) {
		for _, entry := range c.list(dir) {
			name := entry.Name()
			if known := found[name]; wanted[name] != nil && (known == nil || known[0].home == home) {
				found[name] = append(known, candidate{ldcache.Entry{Path: dir + "/" + name, HWCapsDir: level}, home})
			} else if depth > 0 && slices.Contains(legacySubdirs, name) {
				// No entry of ours has this level, so the name stays with the loader's own search.
				visit(dir+"/"+name, "legacy", home, depth-1)
			}
		}
	}
	for _, dir := range c.distinct(c.builtInDirs(machine)) {
		home := c.identify(dir)
		for _, level := range c.hwcapsLevels(dir) {
			visit(hwcapsDir(dir, level), level, home, 0)
		}
		const maxLegacyDepth = 4
		visit(dir, "", home, maxLegacyDepth)
	}
	return found
}

// yieldTo orders the entries of one name so that the loader takes the file that it
// takes without them. If no order does that, it returns none.
func (c *container) yieldTo(incumbents, candidates []candidate) []ldcache.Entry {
	var first, rest []ldcache.Entry
	for _, found := range candidates {
		switch {
		case incumbents == nil && found.HWCapsDir != "", incumbents != nil && found.home == incumbents[0].home:
			first = append(first, found.Entry)
		case found.HWCapsDir == "":
			rest = append(rest, found.Entry)
		}
	}
	if incumbents == nil {
		slices.SortStableFunc(first, func(a, b ldcache.Entry) int { return strings.Compare(a.HWCapsDir, b.HWCapsDir) })
		return append(first, rest...)
	}
	if !slices.EqualFunc(first, incumbents, func(entry ldcache.Entry, incumbent candidate) bool {
		return entry.HWCapsDir == incumbent.HWCapsDir && c.sameFile(entry.Path, incumbent.Path)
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
func (c *container) distinct(unsafeDirs []string) []string {
	seen := map[rootfs.FileID]bool{{}: true}
	return slices.DeleteFunc(slices.Clone(unsafeDirs), func(dir string) bool {
		id := c.identify(dir)
		repeated := seen[id]
		seen[id] = true
		return repeated
	})
}
