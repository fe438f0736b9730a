// Package inside looks into a running container through the host's procfs, which shows
// what no spec does: a driver that came by another way, and when the container started.
package inside

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/elffile"
	"nri-nvidia-driver/internal/ldcache"
	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/internal/tree"
)

const (
	maxFileSize    = 16 << 20
	maxLibraryDirs = 1024
)

// libraries are those of which any one means a driver.
var libraries = []string{"libcuda.so.", "libnvidia-ml.so."}

// Host is a node's processes.
type Host struct{ Root *rootfs.Root }

// Target is a container to look into.
type Target struct {
	ID  string
	PID uint32
	// LibraryPath is its LD_LIBRARY_PATH.
	LibraryPath string
	// Version is the module's, if it is known. Libraries of another are no driver.
	Version string
}

// Sight is what was found.
type Sight struct {
	Started   time.Time
	HasDriver bool
}

// Look may block for good, as the container's volumes may.
func (h Host) Look(target Target) (Sight, error) {
	process, err := h.Root.Sub(fmt.Sprint("/proc/", target.PID))
	if err != nil {
		return Sight{}, err
	}
	defer process.Close()
	// The directory stays this process's from here on, even if its number is used again.
	cgroups, err := process.ReadFile("cgroup", maxFileSize)
	if err != nil {
		return Sight{}, err
	}
	if !bytes.Contains(cgroups, []byte(target.ID)) {
		return Sight{}, fmt.Errorf("process %d of the host is not this container's", target.PID)
	}
	status, err := readStat(process, "stat")
	if err != nil {
		return Sight{}, err
	}
	sight := Sight{Started: status.started}
	if sight.HasDriver, err = mountsDriver(process); err == nil && !sight.HasDriver {
		sight.HasDriver, err = holdsDriver(process, target)
	}
	return sight, err
}

func mountsDriver(process *rootfs.Root) (bool, error) {
	table, err := process.ReadFile("mountinfo", maxFileSize)
	if err != nil {
		return false, err
	}
	found, err := mountinfo.GetMountsFromReader(bytes.NewReader(table), func(m *mountinfo.Info) (skip, stop bool) {
		// Elsewhere they may be our own binds, seen through a volume from the host.
		dir, name := path.Split(m.Mountpoint)
		inPlace := strings.HasPrefix(dir, "/usr/") || strings.HasPrefix(dir, "/lib")
		driver := m.Mountpoint == tree.ContainerDir || (inPlace && isDriverLibrary(name))
		return !driver, driver
	})
	return len(found) > 0, err
}

func isDriverLibrary(name string) bool {
	return slices.ContainsFunc(libraries, func(library string) bool { return strings.HasPrefix(name, library) })
}

// holdsDriver looks for the libraries wherever a loader would.
func holdsDriver(process *rootfs.Root, target Target) (bool, error) {
	// This link is the kernel's, and the only one that may lead out of a root.
	fd, err := unix.Openat(process.FD(), "root", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, fmt.Errorf("open its root: %w", err)
	}
	root := rootfs.FromFD(fd)
	defer root.Close()
	unsafeDirs, err := libraryDirs(root, target.LibraryPath)
	for _, unsafeDir := range unsafeDirs {
		for _, library := range libraries {
			_, statErr := root.Stat(path.Join(unsafeDir, library+cmp.Or(target.Version, "1")))
			if statErr == nil {
				return true, nil
			}
			if !isAbsent(statErr) {
				err = statErr
			}
		}
	}
	return false, err
}

func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

func libraryDirs(root *rootfs.Root, libraryPath string) (unsafeDirs []string, err error) {
	unsafeDirs = append(elffile.Native().SystemLibDirs(), "/usr/local/nvidia/lib64", "/usr/local/nvidia/lib", "/run/opengl-driver/lib")
	unsafeDirs = append(unsafeDirs, strings.SplitN(libraryPath, ":", maxLibraryDirs)...)
	cache, err := root.ReadFile(ldcache.Path, maxFileSize)
	if isAbsent(err) {
		err = nil
	}
	// The loader passes over a damaged cache too.
	entries, _ := ldcache.Parse(cache)
	for _, entry := range entries {
		if isDriverLibrary(entry.Name) && len(unsafeDirs) < maxLibraryDirs {
			unsafeDirs = append(unsafeDirs, path.Dir(entry.Path))
		}
	}
	if len(unsafeDirs) >= maxLibraryDirs {
		return nil, fmt.Errorf("its library directories are %w of %d", rootfs.ErrLimit, maxLibraryDirs)
	}
	return unsafeDirs, err
}
