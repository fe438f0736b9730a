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
	"nri-nvidia-driver/internal/linux/selinux"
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

// ownUse is what we go on to do with what we have labelled.
var ownUse = []selinux.Access{
	{Class: "dir", Permissions: []string{"search", "open", "read", "write", "create", "add_name", "remove_name", "rmdir", "mounton"}},
	{Class: "file", Permissions: []string{"open", "read", "write", "create", "rename", "unlink", "lock", "mounton"}},
	{Class: "lnk_file", Permissions: []string{"read", "create", "unlink"}},
	{Class: "sock_file", Permissions: []string{"write", "create", "unlink"}},
}

// label gives the directory the SELinux label that containers may read, which new files in it inherit.
// There is none if the policy lacks it, or keeps it for the runtime so that it would lock us out.
func (s *State) label() {
	policy := selinux.Loaded(s.Host)
	if policy.Mode == selinux.Off {
		return
	}
	label, labelErr := policy.Resolve(selinux.Shared)
	self, selfErr := selinux.Self()
	if labelErr != nil || selfErr != nil {
		return
	}
	for _, access := range ownUse {
		if denied, err := policy.Denied(self, label, access); err != nil || len(denied) > 0 {
			return
		}
	}
	s.Label = label
	// To set it again would count as a change of the directory.
	if has, _ := selinux.LabelOf(s.Root, "/"); has != label {
		_ = selinux.SetLabel(s.Root, "/", label)
	}
}
