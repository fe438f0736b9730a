package node

// The node gets one cgroup in each hierarchy, and a cgroup namespace rooted
// there, so that all it creates can be found and removed.

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroupDirs maps the controllers of each v1 hierarchy to the node's cgroup in
// it. With cgroup v2, the only key is empty.
func cgroupDirs(name string) map[string]string {
	if _, err := os.Stat(cgroupRoot + "/cgroup.controllers"); err == nil {
		// Only the root may have both processes and children with controllers.
		return map[string]string{"": filepath.Join(cgroupRoot, name)}
	}
	dirs := map[string]string{}
	own, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(own)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); fields[1] != "" {
			dirs[fields[1]] = filepath.Join(cgroupRoot, strings.TrimPrefix(fields[1], "name="), fields[2], name)
		}
	}
	return dirs
}

func joinCgroups(name string) (hierarchies []string) {
	for controllers, dir := range cgroupDirs(name) {
		check(os.Mkdir(dir, 0o755))
		if strings.Contains(controllers, "cpuset") {
			for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
				inherited, err := os.ReadFile(filepath.Join(dir, "..", file))
				check(errors.Join(err, os.WriteFile(filepath.Join(dir, file), inherited, 0)))
			}
		}
		check(os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0))
		hierarchies = append(hierarchies, controllers)
	}
	check(unix.Unshare(unix.CLONE_NEWCGROUP))
	return hierarchies
}

// mountCgroups mounts the hierarchies under the current directory.
func mountCgroups(hierarchies []string) {
	const dir = "." + cgroupRoot
	if hierarchies[0] == "" {
		mount("cgroup2", dir, "cgroup2", 0, "")
		check(os.Mkdir(dir+"/init", 0o755))
		check(os.WriteFile(dir+"/init/cgroup.procs", []byte("0"), 0))
		return
	}
	mount("tmpfs", dir, "tmpfs", 0, "mode=755")
	for _, controllers := range hierarchies {
		name, named := strings.CutPrefix(controllers, "name=")
		if named {
			controllers += ",none"
		}
		mount("cgroup", filepath.Join(dir, name), "cgroup", 0, controllers)
	}
}

func removeCgroups(name string) (err error) {
	for _, top := range cgroupDirs(name) {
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
