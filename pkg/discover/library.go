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
	// oldestDriver tells the versions of drivers from those of libraries, of which DLSS's 310 is the highest.
	oldestDriver = "340"
)

// vendorName tells NVIDIA's libraries from the system's among dependencies.
var vendorName = regexp.MustCompile(`^lib(nvidia-|nvcuvid|nvoptix|cuda)|_nvidia\.so`)

// linkedByName lists the libraries whose bare .so name programs link against or
// load. Each gets it even on a host that lacks it.
var linkedByName = []string{
	"libcuda", "libnvidia-ml", "libnvcuvid", "libnvidia-encode", "libnvidia-opticalflow", "libnvidia-nvvm",
	"libvdpau_nvidia", "libnvidia-vulkan-producer",
}

func (s *search) findLibraries() {
	var usual []place
	for i := range s.layouts {
		usual = append(usual, s.places(&s.layouts[i], s.layouts[i].lib)...)
	}
	visited := map[string]bool{}
	s.takeFrom(usual, visited)
	// A cache comes last, as it also lists the directories of other layouts, and says nothing of their roots.
	for i := range s.layouts {
		if !s.loadable[nvmlName] || !s.loadable[cudaName] {
			s.takeFrom(s.cacheHints(&s.layouts[i]), visited)
		}
	}
	s.takeUnversioned()
}

func (s *search) findLibraries32() {
	for _, machine := range s.machine.WithCompanion()[1:] {
		lib32 := s.newSearch(s.version, s.layouts, machine)
		lib32.Install, lib32.rejected = Install{Root: s.Root, Changed: s.Install.Changed}, s.rejected
		lib32.takeFrom(lib32.ownPlaces(func(l *hostLayout) []string { return l.lib32 }), map[string]bool{})
		lib32.takeUnversioned()
		s.Libraries32, s.Install.Changed, s.rejected = lib32.Libraries, lib32.Install.Changed, lib32.rejected
		for _, warning := range lib32.missingDependencies() {
			s.Warnings = append(s.Warnings, "the 32-bit "+warning)
		}
	}
}

func (s *search) takeFrom(queue []place, visited map[string]bool) {
	for ; len(queue) > 0; queue = queue[1:] {
		queue = append(queue, s.takeVersioned(queue[0], visited)...)
	}
}

// takeUnversioned takes the libraries that lie beside the driver's and do not carry its version.
func (s *search) takeUnversioned() {
	for _, p := range s.libraryDirs {
		names := slices.DeleteFunc(slices.Clone(s.beside[p]), func(name string) bool { return !hasOwnVersion(name) })
		// Of several versions, the newest is taken.
		slices.SortStableFunc(names, func(a, b string) int { return dotted.Compare(versionOf(b), versionOf(a)) })
		for _, name := range names {
			if !s.stems[stem(name)] {
				s.takeLibrary(p, name)
			}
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

// cacheHints returns the directories in which a root's loader cache has NVML or libcuda.
func (s *search) cacheHints(l *hostLayout) (hints []place) {
	for _, root := range s.places(l, []string{"."}) {
		file := path.Join(root.dir, ldcache.Path)
		s.seen.Path(file)
		content, _ := s.root.ReadFile(file, ldcache.MaxSize)
		cache, _ := ldcache.Parse(content)
		for entry := range cache.All() {
			if entry.Name == nvmlName || entry.Name == cudaName {
				hints = append(hints, root.under(path.Dir(entry.Path)))
			}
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
			s.otherVersions = append(s.otherVersions, otherVersion{version, p.dir})
		}
		versioned := strings.HasPrefix(name, "lib") && strings.HasSuffix(name, ".so."+s.version)
		if !versioned && s.looksLikeNVIDIAs(name) {
			s.beside[p] = append(s.beside[p], name)
		}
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
	if s.loadable[name] || isExcluded(name) || s.isOfAnotherDriver(name) {
		return false
	}
	source := s.file(p, name)
	if source == "" || s.isOfAnotherDriver(source) {
		return false
	}
	soname, needed, err := s.readLibrary(source)
	if err != nil {
		// A library of the other word size is expected, and no fault.
		if !errors.Is(err, elffile.ErrForeign) {
			s.reject(fmt.Errorf("%q is no usable library: %w", source, err))
			s.refused[name] = true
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
	s.loadable[name], s.stems[stem(name)] = true, true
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

// versionOf returns what follows the ".so." in a library's name.
func versionOf(name string) string {
	_, after, _ := strings.Cut(name, ".so.")
	return after
}

// hasOwnVersion is true of a name that the driver may open though it lacks the driver's version. NVML must prove its version.
func hasOwnVersion(name string) bool {
	return strings.HasPrefix(name, "libnvidia-") && name != nvmlName && dotted.Valid(versionOf(name))
}

// isOfAnotherDriver is true of a library that an upgrade has left behind or brought too early.
func (s *search) isOfAnotherDriver(file string) bool {
	version := versionOf(path.Base(file))
	return version != s.version && dotted.Valid(version) && dotted.Compare(version, oldestDriver) >= 0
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
// though one carries the driver's suffix, of what only a desktop loads, and of the toolkit's own.
func isExcluded(name string) bool {
	isGTK, _ := path.Match("libnvidia-gtk[0-9].so*", name)
	return isGTK || slices.Contains([]string{
		"libGL", "libEGL", "libGLX", "libOpenGL", "libGLdispatch", "libGLESv1_CM", "libGLESv2", "libOpenCL",
		"libglxserver_nvidia", "libnvidia-wayland-client", "libnvidia-container", "libnvidia-container-go",
	}, stem(name))
}
