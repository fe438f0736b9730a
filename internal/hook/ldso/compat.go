package ldso

// Which libcuda wins: the host's, or the forward-compatibility one of the image.

import (
	"encoding/json"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/ldcache"
)

// DefaultCompatDir holds a CUDA image's forward-compatibility libraries: a
// newer libcuda that runs on some older kernel modules.
const DefaultCompatDir = "/usr/local/cuda/compat"

// maxCompatFiles is several times what such a directory has.
const maxCompatFiles = 128

// compatNote is the ELF note of such a libcuda.
type compatNote struct {
	CUDAVersion string `json:"CUDA Version"`
	// Drivers lists the host driver branches that it runs on.
	Drivers []int `json:"Driver"`
}

// PreferCompat puts the image's forward-compatibility libraries into a set, if they win over
// the host's. Those in LD_LIBRARY_PATH are tried first. The cache then leads to them, so an entry point
// that deletes their directory must run ldconfig afterwards.
func (l *Loader) PreferCompat(set *Libraries, hostDriver string) {
	named := l.EnvPaths("LD_LIBRARY_PATH")
	for i, dir := range append(named, DefaultCompatDir) {
		inLibraryPath := i < len(named)
		if (inLibraryPath && !l.isCompatDir(dir)) || !l.CompatWins(dir, hostDriver, "", inLibraryPath) || len(l.List(dir)) > maxCompatFiles {
			continue
		}
		entries := l.CompatEntries(dir, set.Has)
		for _, entry := range entries {
			set.files[entry.Name] = entry.Path
		}
		// With these beside the host's, a later ldconfig points no link back at the older file.
		for _, file := range l.List(dir) {
			if file.Type().IsRegular() && isCompatLibrary(file.Name()) {
				set.files[file.Name()] = path.Join(dir, file.Name())
			}
		}
		set.compatDir = dir
		set.dirs, set.entries = append([]string{dir}, set.dirs...), append(entries, set.entries...)
		return
	}
}

func isCompatLibrary(name string) bool {
	return strings.HasPrefix(name, "libcuda.") || strings.HasPrefix(name, "libcudadebugger.") || strings.HasPrefix(name, "libnvidia-")
}

// isCompatDir is false of a whole driver, which has NVML, and of a directory that has other libraries too.
func (l *Loader) isCompatDir(unsafeDir string) bool {
	return l.HasFile(unsafeDir+"/libcuda.so.1") && !slices.ContainsFunc(l.List(unsafeDir), func(entry fs.DirEntry) bool {
		name := entry.Name()
		return IsLibraryName(name) && (!isCompatLibrary(name) || strings.HasPrefix(name, "libnvidia-ml."))
	})
}

// CompatWins reports whether the libcuda in an image directory should win over
// the host's. The host's CUDA version is used only without its driver version.
func (l *Loader) CompatWins(unsafeDir, hostDriver, hostCUDA string, inLibraryPath bool) bool {
	var versions []string
	for _, entry := range l.List(unsafeDir) {
		if version, ok := strings.CutPrefix(entry.Name(), "libcuda.so."); ok && strings.Contains(version, ".") {
			versions = append(versions, version)
		}
	}
	if len(versions) != 1 || !dotted.Valid(versions[0]) {
		return false
	}
	note, usable := l.readCompatNote(path.Join(unsafeDir, "libcuda.so."+versions[0]))
	switch {
	case !usable:
		return false
	case !dotted.Valid(hostDriver):
		return note != nil && dotted.Valid(hostCUDA) && dotted.Valid(note.CUDAVersion) && dotted.Compare(note.CUDAVersion, hostCUDA) > 0
	case note == nil && inLibraryPath:
		return dotted.Compare(versions[0], hostDriver) > 0
	case note == nil:
		// Older libraries do not say; only a later branch can add anything.
		return dotted.Compare(dotted.Major(versions[0]), dotted.Major(hostDriver)) > 0
	}
	branch, _ := strconv.Atoi(dotted.Major(hostDriver))
	return slices.Contains(note.Drivers, branch) && dotted.Compare(versions[0], hostDriver) > 0
}

// CompatEntries lists a directory's libraries. It adds the wanted unversioned names
// that the directory lacks, so that a linker finds the same version.
func (l *Loader) CompatEntries(unsafeDir string, wanted func(linkerName string) bool) []ldcache.Entry {
	entries := slices.DeleteFunc(l.scan(unsafeDir, "", nil), func(entry ldcache.Entry) bool {
		return !isCompatLibrary(entry.Name) || entry.Flags != ldcache.Flags(l.Machine)
	})
	for _, entry := range entries {
		entry.Name = LinkerName(entry.Name)
		if wanted(entry.Name) && !slices.ContainsFunc(entries, func(known ldcache.Entry) bool { return known.Name == entry.Name }) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// readCompatNote returns a nil note for a valid library that has none.
func (l *Loader) readCompatNote(unsafePath string) (note *compatNote, usable bool) {
	elf, done, err := elffile.Open(l.Image, unsafePath, l.Machine)
	defer done()
	if err != nil || elf.SONAME != "libcuda.so.1" {
		return nil, false
	}
	content, err := elf.Note(".note.cuda.fwd_compatibility", "NVIDIA Corporation")
	if content != nil {
		err = json.Unmarshal(content, &note)
	}
	return note, err == nil
}
