package hook

import (
	"encoding/json"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/ldcache"
)

// defaultCompatDir holds a CUDA image's forward-compatibility libraries: a
// newer libcuda that runs on some older kernel modules.
const defaultCompatDir = "/usr/local/cuda/compat"

// maxCompatFiles is several times what such a directory has.
const maxCompatFiles = 128

// compatNote is what such a libcuda says of itself.
type compatNote struct {
	CUDAVersion string `json:"CUDA Version"`
	// Drivers lists the host driver branches that it runs on.
	Drivers []int `json:"Driver"`
}

// preferCompat puts the image's forward-compatibility libraries into a set, if they help.
// Those that the container's variable names come first.
func (c *container) preferCompat(set *librarySet, hostDriver string) {
	named := c.pathsIn("LD_LIBRARY_PATH")
	for i, dir := range append(named, defaultCompatDir) {
		chosen := i < len(named)
		if (chosen && !c.isCompatDir(dir)) || !c.compatHelps(dir, hostDriver, "", chosen) || len(c.list(dir)) > maxCompatFiles {
			continue
		}
		entries := c.compatEntries(dir, func(bare string) bool { return set.files[bare] != "" })
		for _, entry := range entries {
			set.files[entry.Name] = entry.Path
		}
		// With these beside the host's, a later ldconfig points no link back at the older file.
		for _, file := range c.list(dir) {
			if file.Type().IsRegular() && isCompatLibrary(file.Name()) {
				set.files[file.Name()] = path.Join(dir, file.Name())
			}
		}
		set.dirs, set.entries = append([]string{dir}, set.dirs...), append(entries, set.entries...)
		return
	}
}

func isCompatLibrary(name string) bool {
	return strings.HasPrefix(name, "libcuda.") || strings.HasPrefix(name, "libcudadebugger.") || strings.HasPrefix(name, "libnvidia-")
}

// isCompatDir is false of a whole driver, which has NVML, and of a directory that has other libraries too.
func (c *container) isCompatDir(unsafeDir string) bool {
	return c.root.Has(unsafeDir+"/libcuda.so.1", unix.S_IFREG) && !slices.ContainsFunc(c.list(unsafeDir), func(entry fs.DirEntry) bool {
		name := entry.Name()
		return isLibraryName(name) && (!isCompatLibrary(name) || strings.HasPrefix(name, "libnvidia-ml."))
	})
}

// compatHelps reports whether the libcuda in an image directory should win over
// the host's. The host's CUDA version is used only without its driver version.
func (c *container) compatHelps(unsafeDir, hostDriver, hostCUDA string, chosen bool) bool {
	var versions []string
	for _, entry := range c.list(unsafeDir) {
		if version, ok := strings.CutPrefix(entry.Name(), "libcuda.so."); ok && strings.Contains(version, ".") {
			versions = append(versions, version)
		}
	}
	if len(versions) != 1 || !dotted.Valid(versions[0]) {
		return false
	}
	note, usable := c.readCompatNote(path.Join(unsafeDir, "libcuda.so."+versions[0]))
	switch {
	case !usable:
		return false
	case !dotted.Valid(hostDriver):
		return note != nil && dotted.Valid(hostCUDA) && dotted.Valid(note.CUDAVersion) && dotted.Compare(note.CUDAVersion, hostCUDA) > 0
	case note == nil && chosen:
		return dotted.Compare(versions[0], hostDriver) > 0
	case note == nil:
		// Older libraries do not say; only a later branch can add anything.
		return dotted.Compare(dotted.Major(versions[0]), dotted.Major(hostDriver)) > 0
	}
	branch, _ := strconv.Atoi(dotted.Major(hostDriver))
	return slices.Contains(note.Drivers, branch) && dotted.Compare(versions[0], hostDriver) > 0
}

// compatEntries lists a directory's libraries. It adds the wanted linker's names
// that the directory lacks, so that a linker comes upon the same version.
func (c *container) compatEntries(unsafeDir string, wanted func(bare string) bool) []ldcache.Entry {
	entries := slices.DeleteFunc(c.scan(unsafeDir, "", nil), func(entry ldcache.Entry) bool {
		return !isCompatLibrary(entry.Name) || entry.Flags != ldcache.Flags(c.machine)
	})
	for _, entry := range entries {
		entry.Name = linkerName(entry.Name)
		if wanted(entry.Name) && !slices.ContainsFunc(entries, func(known ldcache.Entry) bool { return known.Name == entry.Name }) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// readCompatNote returns a nil note for a sound library that has none.
func (c *container) readCompatNote(unsafePath string) (note *compatNote, usable bool) {
	file, size, err := c.root.OpenRegular(unsafePath)
	if err != nil {
		return nil, false
	}
	defer file.Close()
	elf, err := elffile.Read(file, size, c.machine)
	if err != nil || elf.SONAME != "libcuda.so.1" {
		return nil, false
	}
	content, err := elf.Note(".note.cuda.fwd_compatibility", "NVIDIA Corporation")
	if content != nil {
		err = json.Unmarshal(content, &note)
	}
	return note, err == nil
}
