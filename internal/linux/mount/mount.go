// Package mount makes, copies and examines mounts with the kernel's descriptor-based calls.
package mount

import (
	"fmt"
	"os"
	"runtime"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

// NewTmpfs returns a file system that is mounted nowhere yet.
func NewTmpfs(source string) (*rootfs.Root, error) {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fsopen", err)
	}
	defer unix.Close(config)
	for key, value := range map[string]string{"source": source, "mode": "755", "size": "32m"} {
		if err := unix.FsconfigSetString(config, key, value); err != nil {
			return nil, os.NewSyscallError("fsconfig", err)
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, os.NewSyscallError("fsconfig", err)
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return nil, os.NewSyscallError("fsmount", err)
	}
	return rootfs.FromFD(fd), nil
}

// Clone returns an unattached, executable copy of a path and the mounts below it that
// is no propagation peer of the original. Flags must be set before attaching, as
// later changes do not propagate out of a pod.
func Clone(root *rootfs.Root, source string, flags uint64) (copied *os.File, err error) {
	const wholeTree = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	err = root.WithHandle(source, func(fd int) error {
		clone, err := unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|wholeTree)
		if err != nil {
			return fmt.Errorf("bind %q: %w", source, err)
		}
		copied = os.NewFile(uintptr(clone), source)
		err = unix.MountSetattr(clone, "", wholeTree, &unix.MountAttr{
			Attr_set:    flags | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV,
			Attr_clr:    unix.MOUNT_ATTR_NOEXEC,
			Propagation: unix.MS_PRIVATE,
		})
		if err != nil {
			copied.Close()
			return fmt.Errorf("set the mount flags of %q, which needs Linux 5.12: %w", source, err)
		}
		return nil
	})
	return copied, err
}

// Bind attaches a Clone.
func Bind(root *rootfs.Root, source, target string, flags uint64) error {
	clone, err := Clone(root, source, flags)
	if err != nil {
		return err
	}
	defer clone.Close()
	return root.Attach(int(clone.Fd()), target)
}

// Flags returns the statfs flags of the mount that holds a file.
func Flags(root *rootfs.Root, file string) (flags int64, err error) {
	err = root.WithHandle(file, func(fd int) error {
		var stat unix.Statfs_t
		err := unix.Fstatfs(fd, &stat)
		flags = stat.Flags
		return err
	})
	return flags, err
}

func DetachAll(root *rootfs.Root, target string) error {
	for {
		if info, err := root.Lstat(target); err != nil || !info.IsMountRoot() {
			return nil //nolint:nilerr // whoever goes on to use the path meets the error
		}
		if err := root.Detach(target); err != nil {
			return err
		}
	}
}

// InPrivateNamespace runs work on a thread with a mount namespace of its own,
// which vanishes with the thread, also when the process is killed.
func InPrivateNamespace(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never ends, and /proc/self describes it. Hold it so that another is used.
			defer runtime.UnlockOSThread()
			done <- InPrivateNamespace(work)
			return
		}
		err := os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNS))
		if err == nil {
			err = os.NewSyscallError("mount", unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		}
		if err == nil {
			err = work()
		}
		done <- err
	}()
	return <-done
}

// Of returns the mount that holds a file.
func Of(info *rootfs.Info) (*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		found := uint64(m.ID) == info.Mnt_id
		return !found, found
	})
	if len(mounts) == 0 {
		return &mountinfo.Info{}, err
	}
	return mounts[0], nil
}
