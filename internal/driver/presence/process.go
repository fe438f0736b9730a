package presence

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	maxFileSize  = 16 << 20
	maxProcesses = 1 << 17
	maxOpenFiles = 1 << 16
	maxHookError = 4096
)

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
	// Optional is set if our hook ran, and may have left the driver out.
	Optional bool
	// Volumes maps its mount points to their sources. DriverPaths are where the host has the driver.
	Volumes     map[string]string
	DriverPaths []string
}

// Inspection is what was found.
type Inspection struct {
	Started   time.Time
	HasDriver bool
	// HookError is why our hook left the driver out. The container may have changed it.
	HookError string
}

// Inspect has an error if it can neither find a driver nor rule one out.
// It may block for good, as the container's volumes may.
func (h Host) Inspect(target Target) (Inspection, error) {
	process, err := h.Root.Sub(fmt.Sprint("/proc/", target.PID))
	if err != nil {
		return Inspection{}, err
	}
	defer process.Close()
	// The directory stays this process's from here on, even if its number is used again.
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
		if found.HookError = strings.TrimSpace(string(reason)); found.HookError != "" {
			return found, nil
		}
	}
	if found.HasDriver, err = mountsDriver(process, root); err != nil || found.HasDriver {
		return found, err
	}
	if found.HasDriver = usesGPU(root, target.ID); !found.HasDriver {
		found.HasDriver, err = holdsDriver(root, target)
	}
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
