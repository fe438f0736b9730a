// Package presence looks into a running container through the host's procfs, which shows
// what no spec does: a driver that came by another way, and when the container started.
package presence

import (
	"bytes"
	"fmt"
	"regexp"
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

var gpuNode = regexp.MustCompile(`/dev/nvidia[0-9]+$`)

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
}

// Sight is what was found.
type Sight struct {
	Started   time.Time
	HasDriver bool
	// HookError is why our hook left the driver out. The container may have changed it.
	HookError string
}

// Look has an error if it leaves a doubt. It may block for good, as the container's volumes may.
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
	started, err := startTime(process)
	if err != nil {
		return Sight{}, err
	}
	sight := Sight{Started: started}
	// This link is the kernel's, and the only one that may lead out of a root.
	fd, err := unix.Openat(process.FD(), "root", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return sight, fmt.Errorf("open its root: %w", err)
	}
	root := rootfs.FromFD(fd)
	defer root.Close()
	if target.Optional {
		reason, _ := root.ReadFile(layout.HookErrorFile, maxHookError)
		if sight.HookError = strings.TrimSpace(string(reason)); sight.HookError != "" {
			return sight, nil
		}
	}
	if sight.HasDriver, err = mountsDriver(process, root); err != nil || sight.HasDriver {
		return sight, err
	}
	if sight.HasDriver = usesGPU(root, target.ID); !sight.HasDriver {
		sight.HasDriver, err = holdsDriver(root, target)
	}
	return sight, err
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
			if target, _ := root.Readlink(dir + "/fd/" + file.Name()); gpuNode.MatchString(target) {
				return true
			}
		}
	}
	return false
}
