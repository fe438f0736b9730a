package hook

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/ldcache"
)

// librarySet is the driver's libraries for one machine, in one version.
type librarySet struct {
	machine elffile.Machine
	// dirs hold them, and entries are what ldconfig would find there. In both, the first wins.
	dirs    []string
	entries []ldcache.Entry
	// files maps every name to what a link of that name must lead to.
	files map[string]string
	// sonames holds those that differ from their file's name, by the linker's name.
	sonames map[string]string
}

// readSets returns the published libraries, the native ones first.
func (c *container) readSets(published fs.FS) (sets []*librarySet, err error) {
	for i, machine := range c.machine.WithCompanion() {
		dir := []string{layout.Lib, layout.Lib32}[i]
		set, err := readSet(published, dir, machine)
		if i > 0 && errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("the published driver is gone: %w; create the container again", err)
		}
		sets = append(sets, set)
	}
	return sets, nil
}

// readSet opens no file: in our tree, a link with a version is a SONAME, and a file without one is its own.
func readSet(published fs.FS, subdir string, machine elffile.Machine) (*librarySet, error) {
	entries, err := fs.ReadDir(published, subdir)
	if err != nil {
		return nil, err
	}
	dir := path.Join(layout.ContainerDir, subdir)
	set := &librarySet{machine: machine, dirs: []string{dir}, files: make(map[string]string, len(entries)), sonames: map[string]string{}}
	var files []string
	links := map[string][]string{}
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			files = append(files, entry.Name())
		} else if file, err := fs.ReadLink(published, subdir+"/"+entry.Name()); err == nil {
			links[file] = append(links[file], entry.Name())
		}
	}
	for _, file := range files {
		listed := slices.DeleteFunc(slices.Clone(links[file]), func(link string) bool { return link == layout.IndirectGLX })
		soname := file
		if i := slices.IndexFunc(listed, func(link string) bool { return link != linkerName(link) }); i >= 0 {
			soname, set.sonames[linkerName(file)] = listed[i], listed[i]
		} else {
			listed = append(listed, file)
		}
		for _, name := range listed {
			set.entries = append(set.entries, ldcache.Entry{Name: name, Path: dir + "/" + name, Flags: ldcache.Flags(machine)})
		}
		for _, name := range append(links[file], file) {
			set.files[name] = dir + "/" + soname
		}
	}
	return set, nil
}

// replacement returns the set's file for one of its names, or for another version's file of one of its libraries.
func (s *librarySet) replacement(name string) string {
	if stem, version, _ := strings.Cut(name, ".so."); s.files[name] == "" && strings.Contains(version, ".") {
		name = s.sonames[stem+".so"]
	}
	return s.files[name]
}

// entriesIn returns what ldconfig would find in a directory of links to the set.
func (s *librarySet) entriesIn(dir string) []ldcache.Entry {
	entries := make([]ldcache.Entry, len(s.entries))
	for i, entry := range s.entries {
		entries[i] = ldcache.Entry{Name: entry.Name, Path: dir + "/" + entry.Name, Flags: entry.Flags}
	}
	return entries
}

// linkerName returns a library's name without its version.
func linkerName(name string) string {
	stem, _, _ := strings.Cut(name, ".so")
	return stem + ".so"
}
