package hook

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/elffile"
	"nri-nvidia-driver/internal/ldcache"
	"nri-nvidia-driver/internal/rootfs"
)

// library is a name that the loader may be asked for, and the file behind it.
type library struct{ name, path string }

// updateLoader makes glibc and musl take the given libraries, which lie in dirs,
// before the image's own. It returns the library names that the cache lists.
func (c *container) updateLoader(conf string, dirs []string, first []library) (map[string]bool, error) {
	searched, err := c.configure(conf, dirs)
	if err != nil {
		return nil, err
	}
	flags := ldcache.Flags(c.machine)
	// A damaged cache is of no use to the loader either; the scan below replaces it.
	cached, _ := ldcache.Parse(c.read(ldcache.Path, ldcache.MaxSize))
	entries := make([]ldcache.Entry, 0, len(first)+len(cached))
	listed := make(map[string]bool, cap(entries))
	add := func(libraries []library) {
		for _, lib := range libraries {
			entries = append(entries, ldcache.Entry{Name: lib.name, Path: lib.path, Flags: flags})
			listed[lib.name] = true
		}
	}
	add(first)
	for _, entry := range cached {
		// The hook runs once for each CDI kind that a container asks for.
		if listed[entry.Name] && slices.Contains(first, library{entry.Name, entry.Path}) {
			continue
		}
		entries = append(entries, entry)
		if entry.Flags == flags && entry.HWCap == 0 {
			listed[entry.Name] = true
		}
	}
	scanned := map[rootfs.FileID]bool{}
	for _, dir := range append(searched, c.machine.SystemLibDirs()...) {
		if info, err := c.root.Stat(dir); err == nil && !scanned[info.ID()] {
			scanned[info.ID()] = true
			add(c.scan(dir, listed))
		}
	}
	if c.overLimit != nil {
		return nil, c.overLimit
	}
	if err := required(ldcache.Path, c.root.WriteFile(ldcache.Path, ldcache.Marshal(entries), 0o644)); err != nil {
		return nil, err
	}
	return listed, c.teachMusl(dirs)
}

// scan returns the libraries of an image directory that are not listed yet,
// under the names that ldconfig would give them.
func (c *container) scan(unsafeDir string, listed map[string]bool) []library {
	var found []library
	position := map[string]int{}
	var unlisted []fs.DirEntry
	for _, entry := range c.list(unsafeDir) {
		if isLibraryName(entry.Name()) && !described(entry, listed) {
			unlisted = append(unlisted, entry)
		}
	}
	slices.SortFunc(unlisted, rootfs.ByName)
	for _, entry := range unlisted {
		name := entry.Name()
		file := path.Join(unsafeDir, name)
		soname, ok := c.soname(c.root, file)
		if !ok {
			continue
		}
		if entry.Type() == fs.ModeSymlink && strings.HasSuffix(name, ".so") && strings.HasPrefix(soname, name) {
			soname = name
		}
		// The file of that very name decides. Without one, the last version does.
		if i, seen := position[soname]; !seen && !listed[soname] {
			position[soname] = len(found)
			found = append(found, library{soname, file})
		} else if seen && path.Base(found[i].path) != soname {
			found[i].path = file
		}
	}
	return found
}

func isLibraryName(name string) bool {
	return (strings.HasPrefix(name, "lib") || strings.HasPrefix(name, "ld-")) && strings.Contains(name, ".so")
}

// described reports whether the cache covers a file already, as libz.so.1
// covers libz.so.1.3. Not opening those is most of the hook's speed.
func described(entry fs.DirEntry, listed map[string]bool) bool {
	name := entry.Name()
	for !listed[name] {
		name = name[:strings.LastIndexByte(name, '.')]
		if entry.Type() == fs.ModeSymlink || !strings.Contains(name, ".so.") {
			return false
		}
	}
	return true
}

// soname returns the name by which a library of our machine is loaded.
func (c *container) soname(root *rootfs.Root, unsafePath string) (string, bool) {
	file, size, err := root.OpenRegular(unsafePath)
	if err != nil {
		return "", false
	}
	defer file.Close()
	elf, err := elffile.Read(file, size, c.machine)
	if err != nil || !elf.Shared {
		return "", false
	}
	if elf.SONAME == "" {
		return path.Base(unsafePath), true
	}
	return elf.SONAME, true
}

// teachMusl extends musl's search path. It has no cache.
func (c *container) teachMusl(dirs []string) error {
	if !c.root.Has("/lib/ld-musl-"+c.machine.String()+".so.1", unix.S_IFREG) {
		return nil
	}
	pathFile := "/etc/ld-musl-" + c.machine.String() + ".path"
	existing := c.read(pathFile, maxConfSize)
	if c.overLimit != nil {
		return c.overLimit
	}
	if existing == nil {
		// The file replaces musl's built-in path.
		existing = []byte("/lib\n/usr/local/lib\n/usr/lib\n")
	}
	ours := lines(dirs)
	return required(pathFile, c.root.WriteFile(pathFile, []byte(ours+strings.TrimPrefix(string(existing), ours)), 0o644))
}

func lines(items []string) string { return strings.Join(items, "\n") + "\n" }
