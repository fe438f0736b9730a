package discover

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// DescribeUnknown has a warning for each file in Unknown.
func (i *Install) DescribeUnknown() (warnings []string) {
	for _, file := range i.Unknown {
		warnings = append(warnings, file+" looks like a part of the driver, but no rule takes it, so containers lack it")
	}
	return warnings
}

// findUnknown lists what a later driver may add and no rule takes. It does not look among
// programs, where the toolkit and many others use the driver's prefix.
func (s *search) findUnknown() {
	for _, p := range s.libraryDirs {
		for _, name := range s.beside[p] {
			if !s.stems[stem(name)] && !isExcluded(name) && !hasOwnVersion(name) && !isModuleOfAnother(name) {
				s.noteUnknown(p, name)
			}
		}
	}
	visited := map[string]bool{}
	for _, file := range s.Data {
		dir := place{base: s.linkBase(s.Root), dir: path.Dir(file.Source)}
		// Only a directory of its own kind says what its other files are.
		if path.Base(dir.dir) != path.Base(path.Dir(file.Name)) {
			continue
		}
		for _, entry := range s.entries(dir, visited) {
			if name := entry.Name(); isData(name) || (path.Ext(file.Name) == ".json" && isUnknownManifest(name)) {
				s.noteUnknown(dir, name)
			}
		}
	}
}

func (s *search) noteUnknown(p place, name string) {
	source, _ := s.resolve(p.base, path.Join(p.dir, name), false)
	if info, err := s.lstat(source); err != nil || !info.Is(unix.S_IFREG) || s.isOfAnotherDriver(source) {
		return
	}
	if name != optixData && !slices.Contains(s.Unknown, source) {
		s.Unknown = append(s.Unknown, source)
	}
}

// looksLikeNVIDIAs is true of the driver's libraries and data, and not of CUDA's runtime or of libnvme.
func (s *search) looksLikeNVIDIAs(name string) bool {
	vendors := strings.Contains(name, "nvidia") || strings.Contains(name, s.version) || strings.HasPrefix(name, "libnvcu")
	return (vendors && strings.Contains(name, ".so")) || isData(name)
}

func isData(name string) bool { return strings.HasPrefix(name, "nv") && path.Ext(name) == ".bin" }

// isModuleOfAnother is true of what Xorg, GBM and VA-API load, which some hosts keep among the libraries.
func isModuleOfAnother(name string) bool {
	return slices.Contains([]string{xorgDriver, "nvidia-drm_gbm.so", "nvidia_drv_video.so"}, name)
}

// isUnknownManifest allows for another number before a known name, and a machine after it.
func isUnknownManifest(name string) bool {
	core := func(name string) string {
		before, _, _ := strings.Cut(path.Base(name), ".")
		return strings.TrimLeft(before, "0123456789_")
	}
	known := slices.ContainsFunc(manifests, func(m manifest) bool { return core(m.name) == core(name) })
	return !known && strings.Contains(name, "nvidia") && path.Ext(name) == ".json"
}
