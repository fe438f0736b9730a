package hook

import (
	"encoding/json"
	"path"
	"slices"
	"strconv"
	"strings"

	"nri-nvidia-driver/internal/dotted"
	"nri-nvidia-driver/internal/elffile"
)

// defaultCompatDir holds a CUDA image's forward-compatibility libraries: a
// newer libcuda that runs on some older kernel modules.
const defaultCompatDir = "/usr/local/cuda/compat"

// compatNote is what such a libcuda says of itself.
type compatNote struct {
	CUDAVersion string `json:"CUDA Version"`
	// Drivers lists the host driver branches that it runs on.
	Drivers []int `json:"Driver"`
}

// compatHelps reports whether the libcuda in an image directory should win over
// the host's. The host's CUDA version is used only without its driver version.
func (c *container) compatHelps(unsafeDir, hostDriver, hostCUDA string) bool {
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
	case note == nil:
		// Older libraries do not say; only a later branch can add anything.
		return dotted.Compare(dotted.Major(versions[0]), dotted.Major(hostDriver)) > 0
	}
	branch, _ := strconv.Atoi(dotted.Major(hostDriver))
	return slices.Contains(note.Drivers, branch) && dotted.Compare(versions[0], hostDriver) > 0
}

// compatLibraries lists a directory's libraries, with a libcuda.so that agrees
// with its libcuda.so.1 even if it has no such link.
func (c *container) compatLibraries(unsafeDir string) []library {
	libraries := slices.DeleteFunc(c.scan(unsafeDir, nil), func(lib library) bool { return lib.name == "libcuda.so" })
	if i := slices.IndexFunc(libraries, func(lib library) bool { return lib.name == "libcuda.so.1" }); i >= 0 {
		libraries = append(libraries, library{"libcuda.so", libraries[i].path})
	}
	return libraries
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
