package presence

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const maxLibraryDirs = 1024

var (
	errMayBeCompat = errors.New("it has a libcuda that is newer than the module, which may work")
	errInVolume    = errors.New("one of its volumes holds the host's driver")
	errMayBeAny    = errors.New("it has a library of a driver, or a stub of one, whose name tells no version")
)

func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

func mountsDriver(process, root *rootfs.Root) (bool, error) {
	table, err := process.ReadFile("mountinfo", maxFileSize)
	if err != nil {
		return false, err
	}
	mounts, err := mountinfo.GetMountsFromReader(bytes.NewReader(table), nil)
	// The image's links may have led ours elsewhere. Finding it first keeps us off every volume.
	ours := slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool {
		return m.Source == layout.MountSource && m.Root == "/usr" && path.Base(m.Mountpoint) == path.Base(layout.ContainerDir)
	})
	return ours || slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool {
		// Elsewhere they may be our own binds, seen through a volume from the host.
		dir, name := path.Split(m.Mountpoint)
		inPlace := strings.HasPrefix(dir, "/usr/") || strings.HasPrefix(dir, "/lib")
		return inPlace && isCoreLibrary(name) && isLibrary(root, m.Mountpoint)
	}), err
}

// isLibrary is false of what a mount of a missing file or a saved container leaves, and of CUDA's stub.
func isLibrary(root *rootfs.Root, unsafePath string) bool {
	file, size, err := root.OpenRegular(unsafePath)
	if err != nil {
		return false
	}
	defer file.Close()
	elf, err := elffile.Read(file, size, elffile.Native())
	resolved, _ := root.RealPath(unsafePath)
	return err == nil && elf.Shared && path.Base(path.Dir(resolved)) != "stubs"
}

// holdsDriver looks for the libraries wherever a loader would.
func holdsDriver(root *rootfs.Root, target Target) (bool, error) {
	unsafeDirs, doubt := libraryDirs(root, target.LibraryPath)
	for _, unsafeDir := range unsafeDirs {
		for _, library := range coreLibraries {
			for _, suffix := range []string{"1", target.Version} {
				unsafePath := path.Join(unsafeDir, library+".so."+suffix)
				file, err := root.RealPath(unsafePath)
				version, named := strings.CutPrefix(path.Base(file), library+".so.")
				switch {
				case isAbsent(err):
				case err != nil:
					doubt = err
				case !isLibrary(root, unsafePath):
				case version == target.Version, target.Version == "":
					return true, nil
				case !named, version == "1":
					doubt = errMayBeAny
				case library == "libcuda" && dotted.Compare(version, target.Version) > 0:
					doubt = errMayBeCompat
				}
			}
		}
	}
	return false, doubt
}

func libraryDirs(root *rootfs.Root, libraryPath string) (unsafeDirs []string, err error) {
	unsafeDirs = slices.Concat(elffile.Native().SystemLibDirs(),
		[]string{layout.GKEDir + "/lib64", layout.GKEDir + "/lib", layout.NixDriverDir + "/lib"},
		strings.SplitN(libraryPath, ":", maxLibraryDirs))
	cache, err := root.ReadFile(ldcache.Path, maxFileSize)
	if isAbsent(err) {
		err = nil
	}
	// The loader passes over a damaged cache too.
	parsed, _ := ldcache.Parse(cache)
	for entry := range parsed.All() {
		if isCoreLibrary(entry.Name) && len(unsafeDirs) < maxLibraryDirs {
			unsafeDirs = append(unsafeDirs, path.Dir(entry.Path))
		}
	}
	if len(unsafeDirs) >= maxLibraryDirs {
		return nil, fmt.Errorf("its library directories are %w of %d", rootfs.ErrLimit, maxLibraryDirs)
	}
	return unsafeDirs, err
}
