package publish

import (
	"fmt"
	"os"
	"path"
	"runtime"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/rootfs"
)

// mountSource names each tmpfs of ours in the mount table.
const mountSource = "nri-nvidia-driver"

// newTmpfs returns a file system that is mounted nowhere yet.
func newTmpfs() (*rootfs.Root, error) {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fsopen", err)
	}
	defer unix.Close(config)
	for key, value := range map[string]string{"source": mountSource, "mode": "755", "size": "32m"} {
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

// sealedCopy returns an unattached copy of a path and the mounts below it:
// read-only, executable, and no propagation peer of the original. Flags must be
// set before attaching, as later changes do not propagate out of a pod.
func sealedCopy(root *rootfs.Root, source string) (copied *os.File, err error) {
	err = root.WithHandle(source, func(fd int) error {
		clone, err := unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
		if err != nil {
			return fmt.Errorf("bind %q: %w", source, err)
		}
		copied = os.NewFile(uintptr(clone), source)
		err = unix.MountSetattr(clone, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{
			Attr_set:    unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV,
			Attr_clr:    unix.MOUNT_ATTR_NOEXEC,
			Propagation: unix.MS_PRIVATE,
		})
		if err != nil {
			copied.Close()
			return fmt.Errorf("make %q read-only, which needs Linux 5.12: %w", source, err)
		}
		return nil
	})
	return copied, err
}

func attach(mount int, root *rootfs.Root, target string) error {
	return root.WithHandle(target, func(fd int) error {
		if err := unix.MoveMount(mount, "", fd, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil {
			return fmt.Errorf("mount on %q: %w", target, err)
		}
		return nil
	})
}

// detach unmounts a tree. Containers keep their own copies of it.
func detach(root *rootfs.Root, target string) error {
	return root.WithHandle(target, func(fd int) error {
		if err := unix.Unmount(rootfs.ProcPath(fd), unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %q: %w", target, err)
		}
		return nil
	})
}

// inPrivateNamespace runs work on a thread with a mount namespace of its own,
// which vanishes with the thread, also when the process is killed.
func inPrivateNamespace(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never ends, and /proc/self describes it. Hold it so that another is used.
			defer runtime.UnlockOSThread()
			done <- inPrivateNamespace(work)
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

// mountOf returns the mount that holds a file.
func mountOf(info *rootfs.Info) *mountinfo.Info {
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		found := uint64(m.ID) == info.Mnt_id
		return !found, found
	})
	if len(mounts) == 0 {
		return &mountinfo.Info{}
	}
	return mounts[0]
}

func isOurMount(root *rootfs.Root, dir string) bool {
	info, err := root.Stat(dir)
	return err == nil && info.IsMountRoot() && mountOf(info).Source == mountSource
}

// CheckPropagation fails if we run apart from the host and a mount made at dir
// would not reach it.
func CheckPropagation(host *rootfs.Root, dir string) error {
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	if hosts, err := host.Readlink("/proc/1/ns/mnt"); err != nil || hosts == ours {
		return nil //nolint:nilerr // with no sight of the host's namespace there is nothing to say
	}
	for ; ; dir = path.Dir(dir) {
		info, err := host.Stat(dir)
		if err != nil && dir != "/" {
			continue
		}
		if err != nil || strings.Contains(mountOf(info).Optional, "shared:") {
			return err
		}
		return fmt.Errorf("mounts under %q do not reach the host; mount the host's /run under --host-root with mountPropagation: Bidirectional", dir)
	}
}
