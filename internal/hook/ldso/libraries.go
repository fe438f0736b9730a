package ldso

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/ldcache"
)

// Libraries is the driver's libraries for one machine, in one version.
type Libraries struct {
	machine elffile.Machine
	// version is the host's. compatDir is set if the image's compat libraries take some of its names.
	version, compatDir string
	// partial is set if it has only some of the driver's libraries.
	partial bool
	// dirs hold them, and entries are what ldconfig would find there. In both, the first wins.
	dirs    []string
	entries []ldcache.Entry
	// files maps every name to what a link of that name must lead to.
	files map[string]string
	// sonames holds those that differ from their file's name, by the linker's name.
	sonames map[string]string
}

// ReadPublished returns the published libraries, the native ones first.
func ReadPublished(published fs.FS, native elffile.Machine) (sets []*Libraries, err error) {
	for i, machine := range native.WithCompanion() {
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

// readSet opens no file: in our tree, a link with a version is a SONAME, and a file without such a link is its own SONAME.
func readSet(published fs.FS, subdir string, machine elffile.Machine) (*Libraries, error) {
	entries, err := fs.ReadDir(published, subdir)
	if err != nil {
		return nil, err
	}
	dir := path.Join(layout.ContainerDir, subdir)
	set := &Libraries{machine: machine, dirs: []string{dir}, files: make(map[string]string, len(entries)), sonames: map[string]string{}}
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
		if tellsVersion(file) {
			set.version = driverVersion(file)
		}
		listed := slices.DeleteFunc(slices.Clone(links[file]), func(link string) bool { return link == layout.IndirectGLX })
		soname := file
		if i := slices.IndexFunc(listed, func(link string) bool { return link != LinkerName(link) }); i >= 0 {
			soname, set.sonames[LinkerName(file)] = listed[i], listed[i]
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

// Mounted describes libraries that a CDI spec has put in dirs, the native ones first. fileNames are those of its mounts.
func Mounted(native elffile.Machine, compatDir string, dirs, fileNames []string, entries []ldcache.Entry) (sets []*Libraries) {
	var version string
	if i := slices.IndexFunc(fileNames, tellsVersion); i >= 0 {
		version = driverVersion(fileNames[i])
	}
	for _, machine := range native.WithCompanion() {
		set := &Libraries{machine: machine, version: version, compatDir: compatDir, files: map[string]string{}, sonames: map[string]string{}}
		for _, entry := range entries {
			if entry.Flags != ldcache.Flags(machine) {
				continue
			}
			linker := LinkerName(entry.Name)
			set.entries, set.sonames[linker] = append(set.entries, entry), cmp.Or(set.sonames[linker], entry.Name)
			for _, name := range []string{entry.Name, linker + "." + version} {
				set.files[name] = cmp.Or(set.files[name], entry.Path)
			}
		}
		sets = append(sets, set)
	}
	sets[0].dirs = dirs
	return sets
}

// Version returns that of the host's driver.
func (s *Libraries) Version() string { return s.version }

// with returns the set with some names led to the container's own libraries.
func (s *Libraries) with(own ownLibraries) *Libraries {
	changed := *s
	changed.files = maps.Clone(s.files)
	for name, library := range own {
		if s.Has(name) {
			changed.files[name] = library.unsafePath
		}
	}
	return &changed
}

// only returns the part of the set that has the wanted names.
func (s *Libraries) only(wanted func(name string) bool) *Libraries {
	part := s.with(nil)
	maps.DeleteFunc(part.files, func(name, _ string) bool { return !wanted(name) })
	part.entries = slices.DeleteFunc(slices.Clone(s.entries), func(entry ldcache.Entry) bool { return !wanted(entry.Name) })
	part.partial = true
	return part
}

// Has reports whether one of the libraries has this name.
func (s *Libraries) Has(name string) bool { return s.files[name] != "" }

// replacement returns the set's file for one of its names, or for another version's file of one of its libraries.
func (s *Libraries) replacement(name string) string {
	if stem, version, _ := strings.Cut(name, ".so."); !s.Has(name) && strings.Contains(version, ".") {
		name = s.sonames[stem+".so"]
	}
	return s.files[name]
}

// LinkerName returns a library's name without its version.
func LinkerName(name string) string {
	stem, _, _ := strings.Cut(name, ".so")
	return stem + ".so"
}
