package rootfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// Bind mounts an open file and the mounts below it on a path, nosuid and nodev. The flags
// of attr are for the top mount alone, and its propagation is for all.
func (r *Root) Bind(source int, unsafeTarget string, attr unix.MountAttr) error {
	const wholeTree = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	clone, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|wholeTree)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(clone)
	all := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: attr.Propagation}
	if err = unix.MountSetattr(clone, "", wholeTree, &all); err == nil {
		err = unix.MountSetattr(clone, "", unix.AT_EMPTY_PATH, &attr)
	}
	if err != nil {
		return os.NewSyscallError("mount_setattr", err)
	}
	return r.Attach(clone, unsafeTarget)
}

// Attach puts a mount that is attached nowhere on a path.
func (r *Root) Attach(mount int, unsafeTarget string) error {
	return r.WithHandle(unsafeTarget, func(fd int) error {
		err := unix.MoveMount(mount, "", fd, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
		if err != nil {
			return &os.PathError{Op: "mount on", Path: unsafeTarget, Err: err}
		}
		return nil
	})
}

// Detach unmounts a tree. Containers keep their own copies of it.
func (r *Root) Detach(unsafeTarget string) error {
	return r.WithHandle(unsafeTarget, func(fd int) error {
		if err := unix.Unmount(ProcPath(fd), unix.MNT_DETACH); err != nil {
			return &os.PathError{Op: "unmount", Path: unsafeTarget, Err: err}
		}
		return nil
	})
}
