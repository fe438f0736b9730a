package state

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/mount"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
)

// IsOurMount reports whether a path is the top of a tmpfs that we made. It has an error only if it cannot tell.
func IsOurMount(root *rootfs.Root, dir string) (bool, error) {
	info, err := root.Stat(dir)
	if rootfs.IsTransient(err) {
		return false, err
	}
	if info == nil || !info.IsMountRoot() {
		return false, nil
	}
	holder, err := mount.Of(info)
	return holder.Source == layout.MountSource, err
}

// Mounted returns the host paths of all state directories on the node.
func Mounted(host *rootfs.Root) (dirs []string) {
	top, _ := host.RealPath("/")
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Source != layout.MountSource, false })
	for _, ours := range mounts {
		dir, onHost := strings.CutPrefix(ours.Mountpoint, strings.TrimSuffix(top, "/"))
		if onHost && host.Has(path.Join(dir, formatFile), unix.S_IFREG) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// mountTmpfs returns the directories that it had to make.
func (d Dir) mountTmpfs() (made []string, err error) {
	host, dir := d.Host, d.Path
	if ours, err := IsOurMount(host, dir); err != nil || ours {
		return nil, err
	}
	made = missingDirs(host, dir)
	if err := host.MkdirAll(dir); err != nil {
		return nil, err
	}
	// Of two instances that start together, one mounts and the other finds it done.
	return made, host.WithHandle(dir, func(fd int) error {
		beneath, err := os.Open(rootfs.ProcPath(fd))
		if err != nil {
			return err
		}
		defer beneath.Close()
		if err := unix.Flock(int(beneath.Fd()), unix.LOCK_EX); err != nil {
			return err
		}
		if ours, err := IsOurMount(host, dir); err != nil || ours {
			return err
		}
		if _, err := d.Inspect(); errors.Is(err, ErrNewerFormat) {
			return err
		}
		if names, _ := beneath.Readdirnames(1); len(names) > 0 {
			return &problem.Error{
				Cause: fmt.Sprintf("it holds files that are not ours, such as %q", names[0]),
				Fix:   "give --state-dir an empty directory",
			}
		}
		tmpfs, err := mount.NewTmpfs(layout.MountSource)
		if err != nil {
			return err
		}
		defer tmpfs.Close()
		return host.Attach(tmpfs.FD(), dir)
	})
}

// CheckPropagation fails if we run apart from the host and a mount made here would not reach it.
func (d Dir) CheckPropagation() error {
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	if hosts, err := d.Host.Readlink("/proc/1/ns/mnt"); err != nil || hosts == ours {
		return nil //nolint:nilerr // with no sight of the host's namespace there is nothing to say
	}
	for dir := d.Path; ; dir = path.Dir(dir) {
		info, err := d.Host.Stat(dir)
		if err != nil && dir != "/" && !rootfs.IsTransient(err) {
			continue
		}
		if err != nil {
			return err
		}
		if holder, err := mount.Of(info); err != nil || strings.Contains(holder.Optional, "shared:") {
			return err
		}
		return &problem.Error{
			Cause: fmt.Sprintf("mounts under %q do not reach the host", dir),
			Fix:   "mount the host's /run under --host-root with mountPropagation: Bidirectional",
		}
	}
}
