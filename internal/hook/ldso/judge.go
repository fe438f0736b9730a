package ldso

// What becomes of a file of the container's that has the name of one of the driver's libraries.

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/rootfs"
)

type verdict int

const (
	// harmless is the driver's very file, or nothing that the loader would stop at.
	harmless verdict = iota
	// unusable cannot work with the module: another version, a stub or an empty file.
	unusable
	// sameVersion is the host's library, perhaps patched. It can stand for each of that library's names.
	sameVersion
	// interposer stands for one name, and may load the host's library by another.
	interposer
)

// maxJudged bounds the files that are opened, and maxSearched those that are read whole.
const maxJudged, maxSearched = 4096, 16

// judge looks at a file by which a program may load one of the set's names.
func (l *Loader) judge(set *Libraries, name, unsafeFile string) verdict {
	if l.judged++; l.judged > maxJudged {
		l.RecordLimit(fmt.Errorf("%q brings the files with a name of the driver's %w of %d", unsafeFile, rootfs.ErrLimit, maxJudged))
	}
	root, info := l.Locate(unsafeFile)
	if info == nil || !info.Is(unix.S_IFREG) || !l.WithinLimits() {
		return harmless
	}
	if ours, err := l.WithVolumes.Stat(set.files[name]); err == nil && ours.ID() == info.ID() {
		return harmless
	}
	if !l.IsSafeToRead(root, info) {
		return unusable
	}
	elf, done, err := elffile.Open(root, unsafeFile, set.machine)
	defer done()
	if errors.Is(err, elffile.ErrForeign) {
		return harmless
	} else if err != nil || !elf.Shared {
		return unusable
	}
	file, _ := root.RealPath(unsafeFile)
	version := driverVersion(path.Base(file))
	switch {
	case version != "" && version == set.version, version == "" && l.hasBuildID(set.files[name], elf):
		// A part of the host's version would not work among the compat libraries.
		if path.Dir(set.files[name]) == set.compatDir {
			return unusable
		}
		return sameVersion
	// The pod has chosen this very file.
	case info.IsMountRoot():
		return interposer
	case version == "" && path.Base(path.Dir(file)) != "stubs" && l.interposes(set, root, name, unsafeFile, elf):
		return interposer
	}
	return unusable
}

// Wins reports whether a path leads to a library of the container's that may stand for one of the set's.
func (l *Loader) Wins(set *Libraries, name, unsafeFile string) bool {
	found := l.judge(set, name, unsafeFile)
	return found == sameVersion || found == interposer
}

// driverVersion returns the version at the end of a name, if it has the form of a driver's.
func driverVersion(name string) string {
	version := strings.TrimPrefix(name[len(strings.TrimRight(name, "0123456789.")):], ".")
	if major, rest, _ := strings.Cut(version, "."); len(major) == 3 && len(rest) >= 2 && strings.Count(rest, ".") < 2 && dotted.Valid(version) {
		return version
	}
	return ""
}

// hasBuildID tells a copy that has lost its version with its name. A patch leaves the ID as it is.
func (l *Loader) hasBuildID(ours string, theirs *elffile.File) bool {
	const section, owner = ".note.gnu.build-id", "GNU"
	id, _ := theirs.Note(section, owner)
	if len(id) == 0 {
		return false
	}
	elf, done, err := elffile.Open(l.WithVolumes, ours, theirs.Machine)
	defer done()
	if err != nil {
		return false
	}
	ourID, _ := elf.Note(section, owner)
	return bytes.Equal(id, ourID)
}

// interposes is true of a library that can load another, as a stub cannot, and that is from no other driver.
// Of NVIDIA's, only libcuda and NVML are sure to hold their version, so any other must have a SONAME of its own.
func (l *Loader) interposes(set *Libraries, root *rootfs.Root, name, unsafeFile string, elf *elffile.File) bool {
	if !tellsVersion(name) && LinkerName(elf.SONAME) == LinkerName(name) {
		return false
	}
	if l.searched++; l.searched > maxSearched {
		return false
	}
	content, _ := root.ReadFile(unsafeFile, int64(l.CacheLimit()/2))
	loads := false
	for text := range bytes.SplitSeq(content, []byte{0}) {
		const longestVersion, stubsWarning = len("-000.000.000"), "You should always run with libnvidia-ml.so"
		version := driverVersion(string(text[max(0, len(text)-longestVersion):]))
		if (version != "" && version != set.version) || bytes.Contains(text, []byte(stubsWarning)) {
			return false
		}
		loads = loads || bytes.HasSuffix(text, []byte("dlopen")) || bytes.HasSuffix(text, []byte("dlsym"))
	}
	return loads
}

// tellsVersion is true of the libraries that have the driver's version in every release, in their file's name and within.
func tellsVersion(name string) bool {
	return LinkerName(name) == "libcuda.so" || LinkerName(name) == "libnvidia-ml.so"
}
