package presence

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	maxFileSize    = 16 << 20
	maxProcesses   = 1 << 17
	maxOpenFiles   = 1 << 16
	maxHookError   = 4096
	maxLibraryDirs = 1024
	// tick is the unit of times in procfs, on every architecture that NVIDIA supports.
	tick = 10 * time.Millisecond
)

var (
	errMayBeCompat = errors.New("it has a libcuda that is newer than the module, which may work")
	errInVolume    = errors.New("one of its volumes holds the host's driver")
	errMayBeAny    = errors.New("it has a library of a driver, or a stub of one, whose name tells no version")
)

// Host is a node's processes.
type Host struct{ Root *rootfs.Root }

// Target is a container to look into.
type Target struct {
	ID          string
	PID         uint32
	LibraryPath string
	// Version is the module's, if it is known. Libraries of another version do not count.
	Version string
	// Optional is set if our hook ran, and may have left the driver out.
	Optional bool
	// Volumes maps its mount points to their sources. DriverPaths are where the host has the driver.
	Volumes     map[string]string
	DriverPaths []string
}

type Inspection struct {
	Started   time.Time
	HasDriver bool
	// HookError is why our hook left the driver out. The container may have changed it.
	HookError string
}

// Inspect returns an error if it can neither find a driver nor rule one out.
// It may block forever on one of the container's volumes.
func (h Host) Inspect(target Target) (Inspection, error) {
	process, err := h.Root.Sub(fmt.Sprint("/proc/", target.PID))
	if err != nil {
		return Inspection{}, err
	}
	defer process.Close()
	// The open directory refers to this process even if its PID is reused.
	cgroups, err := process.ReadFile("cgroup", maxFileSize)
	if err != nil {
		return Inspection{}, err
	}
	if !bytes.Contains(cgroups, []byte(target.ID)) {
		return Inspection{}, fmt.Errorf("process %d of the host is not this container's", target.PID)
	}
	started, err := startTime(process)
	if err != nil {
		return Inspection{}, err
	}
	found := Inspection{Started: started}
	// This link is the kernel's, and the only one that may lead out of a root.
	fd, err := unix.Openat(process.FD(), "root", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return found, fmt.Errorf("open its root: %w", err)
	}
	root := rootfs.FromFD(fd)
	defer root.Close()
	if target.Optional {
		reason, _ := root.ReadFile(layout.HookErrorFile, maxHookError)
		found.HookError = strings.TrimSpace(string(reason))
		if found.HookError != "" {
			return found, nil
		}
	}
	if found.HasDriver, err = mountsDriver(process, root); err != nil || found.HasDriver {
		return found, err
	}
	if usesGPU(root, target.ID) {
		return Inspection{Started: started, HasDriver: true}, nil
	}
	found.HasDriver, err = holdsDriver(root, target)
	if err == nil && !found.HasDriver && reachesDriver(target) {
		err = errInVolume
	}
	return found, err
}

// usesGPU reports whether a process of the container has a GPU open, by whatever driver.
func usesGPU(root *rootfs.Root, id string) bool {
	// Its own procfs has fewer processes than the host's, though it may have other containers'.
	processes, _ := root.ReadDirUnsorted("/proc", maxProcesses)
	for _, process := range processes {
		dir := "/proc/" + process.Name()
		if cgroups, _ := root.ReadFile(dir+"/cgroup", maxFileSize); !bytes.Contains(cgroups, []byte(id)) {
			continue
		}
		files, _ := root.ReadDirUnsorted(dir+"/fd", maxOpenFiles)
		for _, file := range files {
			if target, _ := root.Readlink(dir + "/fd/" + file.Name()); isGPUNode(target) {
				return true
			}
		}
	}
	return false
}

func isGPUNode(file string) bool {
	return strings.HasSuffix(strings.TrimRight(file, "0123456789"), "/dev/nvidia") && !strings.HasSuffix(file, "nvidia")
}

// reachesDriver is true where a program could load the driver from a volume, by its path or through chroot.
func reachesDriver(target Target) bool {
	for mountPoint, source := range target.Volumes {
		if isCoreLibrary(mountPoint) || isCoreLibrary(source) || slices.ContainsFunc(target.DriverPaths, func(dir string) bool {
			return layout.Within(dir, source) || layout.Within(source, dir)
		}) {
			return true
		}
	}
	return false
}

func startTime(process *rootfs.Root) (time.Time, error) {
	content, err := process.ReadFile("stat", 4096)
	if err != nil {
		return time.Time{}, err
	}
	// The wall clock may be stepped during the boot, so the age comes from the boot clock.
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime); err != nil {
		return time.Time{}, err
	}
	sinceBoot, err := parseStart(string(content))
	return time.Now().Add(sinceBoot - time.Duration(uptime.Nano())), err
}

func parseStart(stat string) (sinceBoot time.Duration, err error) {
	const startField = 19
	// A process may put anything in its name, brackets too.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startField {
		return 0, fmt.Errorf("%.100q is no process's status", stat)
	}
	ticks, err := strconv.ParseUint(fields[startField], 10, 39)
	return time.Duration(ticks) * tick, err
}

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
		return inPlace && isCoreLibrary(name) && !strings.HasSuffix(name, ".so") && isLibrary(root, m.Mountpoint)
	}), err
}

// isLibrary rejects CUDA's stub, and the empty files that a committed container or a mount of a missing file leaves.
func isLibrary(root *rootfs.Root, unsafePath string) bool {
	elf, done, err := elffile.Open(root, unsafePath, elffile.Native())
	defer done()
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
	// The loader ignores a damaged cache too.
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
