package isolate

// The program gets one cgroup in each hierarchy, and a cgroup namespace rooted
// there, so that all it creates can be found and removed.

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	cgroupRoot        = "/sys/fs/cgroup"
	cgroupVariable    = "TEST_CGROUP"
	placementVariable = "TEST_CGROUP_PLACEMENT"
)

// Placement is where our cgroup goes under cgroup v2. Under v1 it is always below the caller's.
type Placement string

const (
	// AtTheTop has controllers. Only the root may have both processes and children with those.
	AtTheTop Placement = "top"
	// BelowTheCaller has none, and stays within the caller's limits and device filter.
	BelowTheCaller Placement = "below"
	// OnlyUnified is AtTheTop, but leaves a machine's v1 hierarchies out, and with them their controllers.
	OnlyUnified Placement = "unified"
)

// cgroupDirs maps the controllers of each v1 hierarchy to our cgroup in it.
// With cgroup v2, the only key is empty.
func cgroupDirs(name string, placement Placement) map[string]string {
	dirs, unified := map[string]string{}, "/"
	own, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(own)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); fields[1] != "" {
			dirs[fields[1]] = filepath.Join(cgroupRoot, strings.TrimPrefix(fields[1], "name="), fields[2], name)
		} else if placement == BelowTheCaller {
			unified = fields[2]
		}
	}
	if _, err := os.Stat(cgroupRoot + "/cgroup.controllers"); err == nil {
		return map[string]string{"": filepath.Join(cgroupRoot, unified, name)}
	}
	if len(dirs) == 0 || placement == OnlyUnified {
		return map[string]string{"": filepath.Join(unattachedCgroup2(), unified, name)}
	}
	return dirs
}

// unattachedCgroup2 reaches the hierarchy on a machine whose init has mounted none.
var unattachedCgroup2 = sync.OnceValue(func() string {
	config, _ := unix.Fsopen("cgroup2", unix.FSOPEN_CLOEXEC)
	defer unix.Close(config)
	_ = unix.FsconfigCreate(config)
	// After any failure, the path leads nowhere.
	mount, _ := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	return rootfs.ProcPath(mount)
})

// MountCgroups moves this process into cgroups of its own, and mounts only those under a root.
func MountCgroups(root string) error {
	dirs := cgroupDirs(os.Getenv(cgroupVariable), Placement(os.Getenv(placementVariable)))
	for controllers, dir := range dirs {
		if err := join(dir, strings.Contains(controllers, "cpuset")); err != nil {
			return fmt.Errorf("cannot make a cgroup: %w", err)
		}
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("cannot make a cgroup namespace: %w", err)
	}
	top := filepath.Join(root, cgroupRoot)
	// Under cgroup v2 too, as the kernel mounts no file system directly on itself.
	if err := Mount("tmpfs", top, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, controllers := range slices.Sorted(maps.Keys(dirs)) {
		if controllers == "" {
			if err := Mount("cgroup2", top, "cgroup2", 0, ""); err != nil {
				return err
			}
			return join(top+"/init", false)
		}
		name, named := strings.CutPrefix(controllers, "name=")
		if named {
			controllers += ",none"
		}
		if err := Mount("cgroup", filepath.Join(top, name), "cgroup", 0, controllers); err != nil {
			return err
		}
	}
	return nil
}

func join(dir string, cpuset bool) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if cpuset {
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			inherited, err := os.ReadFile(filepath.Join(dir, "..", file))
			if err := errors.Join(err, os.WriteFile(filepath.Join(dir, file), inherited, 0)); err != nil {
				return err
			}
		}
	}
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0)
}

func removeCgroups(name string, placement Placement) (err error) {
	for _, top := range cgroupDirs(name, placement) {
		var dirs []string
		_ = filepath.WalkDir(top, func(dir string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, dir)
			}
			return nil
		})
		for _, dir := range slices.Backward(dirs) {
			// A cgroup stays busy for a moment after its last process.
			for tries := 0; errors.Is(unix.Rmdir(dir), unix.EBUSY) && tries < 100; tries++ {
				time.Sleep(20 * time.Millisecond)
			}
		}
		if _, statErr := os.Stat(top); statErr == nil {
			err = errors.Join(err, errors.New("cgroup "+top+" could not be removed"))
		}
	}
	return err
}
