package discover

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/ldcache"
)

const (
	nvmlName = "libnvidia-ml.so.1"
	cudaName = "libcuda.so.1"
)

// ownVersion matches driver libraries that have their own version numbers and are only dlopened.
var ownVersion = regexp.MustCompile(`^libnvidia-(api|nvvm\d+|egl-[a-z0-9]+)\.so\.`)

// vendorName tells NVIDIA's libraries from the system's among dependencies.
var vendorName = regexp.MustCompile(`^lib(nvidia-|nvcuvid|nvoptix|cuda)|_nvidia\.so`)

// linkedByName lists the libraries whose bare .so name programs link against or
// load. Each gets it even on a host that lacks it.
var linkedByName = []string{
	"libcuda", "libnvidia-ml", "libnvcuvid", "libnvidia-encode", "libnvidia-opticalflow", "libnvidia-nvvm",
	"libvdpau_nvidia", "libnvidia-vulkan-producer",
}

func (s *search) findLibraries() {
	var queue []place
	for i := range s.layouts {
		l := &s.layouts[i]
		places := s.places(l, l.lib)
		if len(places) > 0 {
			queue = append(append(queue, places...), s.cacheHints(places[0])...)
		}
	}
	s.takeLibraries(queue)
}

func (s *search) findLibraries32() {
	for _, machine := range s.machine.WithCompanion()[1:] {
		lib32 := s.newSearch(s.version, s.layouts, machine)
		lib32.Install, lib32.rejected = Install{Root: s.Root, Changed: s.Install.Changed}, s.rejected
		lib32.takeLibraries(lib32.ownPlaces(func(l *hostLayout) []string { return l.lib32 }))
		s.Libraries32, s.Install.Changed, s.rejected = lib32.Libraries, lib32.Install.Changed, lib32.rejected
		for _, warning := range lib32.missingDependencies() {
			s.Warnings = append(s.Warnings, "the 32-bit "+warning)
		}
	}
}

func (s *search) takeLibraries(queue []place) {
	visited := map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		queue = append(queue, s.takeVersioned(queue[0], visited)...)
	}
	for _, p := range s.libraryDirs {
		// Of several versions, the newest is taken.
		slices.SortStableFunc(s.ownVersioned[p], func(a, b string) int {
			return dotted.Compare(ownVersion.ReplaceAllString(b, ""), ownVersion.ReplaceAllString(a, ""))
		})
		for _, name := range s.ownVersioned[p] {
			s.takeLibrary(p, name)
		}
	}
	for i := 0; i < len(s.Libraries); i++ { //nolint:intrange // the list grows as it is walked, to take dependencies of dependencies
		for _, name := range s.needed[s.Libraries[i].Name] {
			for _, p := range s.libraryDirs {
				if !s.loadable[name] {
					s.takeLibrary(p, name)
				}
			}
		}
	}
	slices.SortFunc(s.Libraries, func(a, b File) int { return strings.Compare(a.Name, b.Name) })
}

// cacheHints returns the directories in which a root's loader cache has NVML.
func (s *search) cacheHints(p place) []place {
	file := path.Join(p.layout.root, ldcache.Path)
	s.seen.Path(file)
	content, _ := s.root.ReadFile(file, ldcache.MaxSize)
	cache, _ := ldcache.Parse(content)
	var hints []place
	for entry := range cache.All() {
		if entry.Name == nvmlName {
			hints = append(hints, p.at(path.Join(p.layout.root, path.Dir(entry.Path))))
		}
	}
	return hints
}

// takeVersioned takes a directory's libraries that carry the driver's version,
// and returns further directories that they lead to.
func (s *search) takeVersioned(p place, visited map[string]bool) (more []place) {
	found := false
	for _, entry := range s.entries(p, visited) {
		name := entry.Name()
		if version, ok := strings.CutPrefix(name, "libnvidia-ml.so."); ok && version != s.version && strings.Contains(version, ".") && dotted.Valid(version) {
			s.otherVersions = append(s.otherVersions, fmt.Sprintf("%s in %s", version, p.dir))
		}
		if ownVersion.MatchString(name) {
			s.ownVersioned[p] = append(s.ownVersioned[p], name)
		}
		versioned := strings.HasPrefix(name, "lib") && strings.HasSuffix(name, ".so."+s.version)
		if !versioned && name != nvmlName {
			continue
		}
		if source := s.file(p, name); source != "" && !visited[path.Dir(source)] {
			more = append(more, p.at(path.Dir(source)))
		}
		if versioned && s.takeLibrary(p, name) {
			found = true
		}
	}
	if found {
		s.libraryDirs = append(s.libraryDirs, p)
		more = append(more, p.under("vdpau"))
	}
	return more
}

// takeLibrary adds a file to the install, unless it is unusable or already there.
func (s *search) takeLibrary(p place, name string) bool {
	if s.loadable[name] || isExcluded(name) {
		return false
	}
	source := s.file(p, name)
	if source == "" {
		return false
	}
	soname, needed, err := s.readLibrary(source)
	if err != nil {
		// A library of the other word size is expected, and no fault.
		if !errors.Is(err, elffile.ErrForeign) {
			s.reject(fmt.Errorf("%q is no usable library: %w", source, err))
		}
		return false
	}
	if s.loadable[soname] || isExcluded(soname) {
		return false
	}
	library := File{Name: name, Source: source}
	for _, link := range append([]string{soname}, s.extraLinks(p, stem(name))...) {
		if link != "" && link != name && !s.loadable[link] {
			library.Links = append(library.Links, link)
			s.loadable[link] = true
		}
	}
	s.loadable[name] = true
	s.needed[name] = slices.DeleteFunc(needed, func(name string) bool { return !vendorName.MatchString(name) })
	s.Libraries = append(s.Libraries, library)
	if soname == nvmlName {
		s.Root = p.layout.root
	}
	return true
}

// extraLinks returns a library's names beyond its SONAME.
func (s *search) extraLinks(p place, stem string) (links []string) {
	info, err := s.lstat(path.Join(p.dir, stem+".so"))
	if slices.Contains(linkedByName, stem) || (err == nil && info.Is(unix.S_IFLNK)) {
		links = append(links, stem+".so")
	}
	if stem == "libGLX_nvidia" {
		links = append(links, layout.IndirectGLX)
	}
	return links
}

// stem returns a library's name up to its ".so".
func stem(name string) string {
	before, _, _ := strings.Cut(name, ".so")
	return before
}

func (s *search) readLibrary(source string) (soname string, needed []string, err error) {
	elf, done, err := elffile.Open(s.root, source, s.target)
	defer done()
	if err != nil {
		return "", nil, err
	}
	needed, err = elf.Needed()
	return elf.SONAME, needed, err
}

func (s *search) missingDependencies() []string {
	var warnings []string
	for _, library := range s.Libraries {
		for _, name := range s.needed[library.Name] {
			if !s.loadable[name] {
				warnings = append(warnings, fmt.Sprintf("%s needs %s, which the host lacks", library.Name, name))
			}
		}
	}
	return warnings
}

// isExcluded is true of the vendor-neutral loaders, which belong to the image
// though one carries the driver's suffix, and of what only a desktop loads.
func isExcluded(name string) bool {
	isGTK, _ := path.Match("libnvidia-gtk[0-9].so*", name)
	return isGTK || slices.Contains([]string{
		"libGL", "libEGL", "libGLX", "libOpenGL", "libGLdispatch", "libGLESv1_CM", "libGLESv2", "libOpenCL",
		"libglxserver_nvidia", "libnvidia-wayland-client",
	}, stem(name))
}
