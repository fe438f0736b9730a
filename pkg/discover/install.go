package discover

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// Install is the user-space part of one driver version.
type Install struct {
	// Root is the driver root under which NVML was found.
	Root      string `json:"root"`
	Programs  []File `json:"programs"`
	Libraries []File `json:"libraries"`
	// Data holds manifests and data files. Their names are paths under share.
	Data []File `json:"data,omitempty"`
	// Libraries32 are for 32-bit x86 programs.
	Libraries32 []File `json:"libraries32,omitempty"`
	// Desktop holds what X servers and Wine need. Their names are paths under usr.
	Desktop []File `json:"desktop,omitempty"`
	// Warnings name the files that were skipped or are missing, none of them essential.
	Warnings []string `json:"warnings,omitempty"`
	// Unknown has the host paths of files beside the driver that look like NVIDIA's, and that no rule takes.
	Unknown []string `json:"unknown,omitempty"`
	// Partial is set if nvidia-smi or libcuda is missing, as on some hosts, and while an installer is copying.
	Partial bool `json:"-"`
	// Changed is when any of its files was last written, counting those that were
	// skipped, such as one that an installer is still writing.
	Changed time.Time `json:"-"`
}

// File is one file of an install.
type File struct {
	Name string `json:"name"`
	// Source is the file's host path, with no link in it. It is empty for a
	// manifest that the host lacks.
	Source string `json:"source,omitempty"`
	// Links are the other names of a library, its SONAME first.
	Links []string `json:"links,omitempty"`
	// Content stands in for Source in a manifest, whose paths must hold in a container.
	Content []byte `json:"-"`
}

// Library returns the library that is loaded by the given name.
func (i *Install) Library(name string) (File, bool) {
	for _, library := range i.Libraries {
		if library.Name == name || slices.Contains(library.Links, name) {
			return library, true
		}
	}
	return File{}, false
}

// NVML returns libnvidia-ml, which every install has.
func (i *Install) NVML() File {
	library, _ := i.Library(nvmlName)
	return library
}

// SMI returns nvidia-smi, or the zero File if the host has none.
func (i *Install) SMI() File {
	for _, program := range i.Programs {
		if program.Name == smiName {
			return program
		}
	}
	return File{}
}

// Install finds the files of a driver version. Its error is an [*Error].
//
// Only that version counts, whatever links or newer files on disk say. Libraries are taken by their
// version suffix, SONAME and dependencies, so one that a later driver adds needs no change here.
// The host's libc is never taken, as the image has its own, nor is firmware, which the kernel loads.
func (h *Host) Install(version string) (*Install, error) {
	layouts := knownLayouts
	if len(h.options.DriverRoots) > 0 {
		layouts = nil
		for _, root := range h.options.DriverRoots {
			layouts = append(layouts, conventional(root))
		}
	}
	s := h.search(version, layouts)
	if len(s.missing()) > 0 {
		return nil, s.diagnose()
	}
	s.Partial = s.SMI().Name == "" || !s.loadable[cudaName]
	s.findData()
	s.findXorg()
	s.findWine()
	s.findUnknown()
	s.Warnings = append(s.Warnings, s.missingDependencies()...)
	s.findLibraries32()
	for _, rejection := range s.rejected {
		s.Warnings = append(s.Warnings, "passed over a file because "+rejection.Error())
	}
	return &s.Install, nil
}

// search is one attempt to find a version in some layouts.
type search struct {
	*Host
	Install
	version string
	layouts []hostLayout
	// target is the machine whose files are wanted.
	target elffile.Machine

	// libraryDirs are the directories that held libraries of this version.
	libraryDirs []place
	// beside has the other names in each that look like NVIDIA's, so that no directory is listed twice.
	beside map[place][]string
	// stems holds the name of each library taken, up to its ".so".
	stems map[string]bool
	// loadable holds every name of the libraries taken, and needed what they depend on.
	loadable map[string]bool
	needed   map[string][]string

	// What explains a failure.
	searched      []string
	otherVersions []otherVersion
	rejected      []error
	// refused has the names of the files that rejected is about.
	refused map[string]bool
}

// place is a directory of a layout.
type place struct {
	layout *hostLayout
	// base is where absolute links start.
	base, dir string
}

func (p place) at(dir string) place    { return place{p.layout, p.base, dir} }
func (p place) under(dir string) place { return p.at(path.Join(p.dir, dir)) }

func (h *Host) newSearch(version string, layouts []hostLayout, target elffile.Machine) *search {
	return &search{
		Host: h, version: version, layouts: layouts, target: target,
		beside: map[place][]string{}, stems: map[string]bool{}, loadable: map[string]bool{}, needed: map[string][]string{}, refused: map[string]bool{},
	}
}

func (h *Host) search(version string, layouts []hostLayout) *search {
	clear(h.lstats)
	s := h.newSearch(version, layouts, h.machine)
	s.findLibraries()
	s.findPrograms()
	return s
}

// missing names what keeps the driver from being served. Like NVIDIA's toolkit we need only NVML.
// But a libcuda that is there and unusable is a fault to repair, and no host's choice.
func (s *search) missing() (missing []string) {
	nvml, cuda := "libnvidia-ml.so."+s.version, "libcuda.so."+s.version
	if !s.loadable[nvmlName] {
		missing = append(missing, nvml)
	}
	if !s.loadable[cudaName] && (!s.loadable[nvmlName] || s.refused[cuda]) {
		missing = append(missing, cuda)
	}
	return missing
}

// places expands some of a layout's directories.
func (s *search) places(l *hostLayout, patterns []string) []place {
	s.seen.Path(l.root)
	if !s.root.Has(l.root, unix.S_IFDIR) || s.showsOurTree(l.root) {
		return nil
	}
	// The root is the user's text, so it is kept out of the pattern.
	list := func(dir string) []fs.DirEntry { return s.list(path.Join(l.root, dir)) }
	base := s.linkBase(l.root)
	var places []place
	for _, pattern := range patterns {
		pattern = strings.ReplaceAll(pattern, "{version}", s.version)
		pattern = strings.ReplaceAll(pattern, "{triplet}", s.target.Triplet())
		for _, dir := range rootfs.Glob("/"+pattern, list) {
			places = append(places, place{l, base, path.Join(l.root, dir)})
		}
	}
	return places
}

// ownPlaces expands directories of the layouts that the rest of the driver may come from.
func (s *search) ownPlaces(patterns func(*hostLayout) []string) (places []place) {
	for i := range s.layouts {
		// Another known layout may hold another version, but the user's roots belong together.
		if l := &s.layouts[i]; l.root == s.Root || len(s.options.DriverRoots) > 0 {
			places = append(places, s.places(l, patterns(l))...)
		}
	}
	return places
}

// file resolves a name in a place to a trusted regular file, or returns "".
func (s *search) file(p place, name string) string {
	source, err := s.resolve(p.base, path.Join(p.dir, name), false)
	info, statErr := s.lstat(source)
	if statErr != nil || !info.Is(unix.S_IFREG) {
		return ""
	}
	// A time in the future is from before the clock was set, and would hide all others.
	if changed := info.Changed(); changed.After(s.Install.Changed) && time.Until(changed) < time.Second {
		s.Install.Changed = changed
	}
	if err != nil {
		s.reject(err)
		s.refused[name] = true
		return ""
	}
	return source
}

// first returns the first file that find accepts, of any of the names in any of the places.
func first(find func(place, string) string, places []place, names ...string) string {
	for _, p := range places {
		for _, name := range names {
			if source := find(p, name); source != "" {
				return source
			}
		}
	}
	return ""
}

func (s *search) reject(err error) {
	if err != nil && !slices.ContainsFunc(s.rejected, func(known error) bool { return known.Error() == err.Error() }) {
		s.rejected = append(s.rejected, err)
	}
}

// entries lists a place once, under its resolved name.
func (s *search) entries(p place, visited map[string]bool) []fs.DirEntry {
	dir, err := s.resolve(p.base, p.dir, false)
	// An untrusted directory is reported only if a file of the driver is in it.
	if _, untrusted := errors.AsType[*untrustedError](err); (err != nil && !untrusted) || visited[dir] {
		return nil
	}
	// Another path to it may be trusted.
	visited[dir] = err == nil
	s.seen.Path(dir)
	entries, err := s.root.ReadDir(dir, maxDirEntries)
	if errors.Is(err, rootfs.ErrLimit) || errors.Is(err, fs.ErrPermission) {
		s.reject(fmt.Errorf("its directory cannot be listed: %w", err))
	}
	if err == nil {
		s.searched = append(s.searched, p.dir)
	}
	return entries
}
