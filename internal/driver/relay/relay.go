// Package relay names the sockets of the driver's daemons, and the directories through which containers reach them.
//
// A container that had a daemon's own directory could delete the files in it, and would
// be left with a dead one when the daemon restarts. So it gets a directory of ours, in
// which each socket is a bind mount. A new socket reaches it by mount propagation.
package relay

import (
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// The daemons, by the names of their directories.
const (
	Persistenced  = "nvidia-persistenced"
	FabricManager = "nvidia-fabricmanager"
	MPS           = "nvidia-mps"
)

// A daemon's directory is HostRun plus its name, and its clients look in ClientRun plus its name. MPS uses MPSDir for both.
const (
	HostRun   = "/run/"
	ClientRun = "/var/run/"
	MPSDir    = "/tmp/" + MPS
)

// Sockets lists what clients open in each daemon's directory. MPS's log is a named pipe.
var Sockets = map[string][]string{
	Persistenced: {"socket"}, FabricManager: {"socket"}, MPS: {"control", "control_privileged", "log"},
}

// Exposed lists the daemons whose socket NVIDIA's code looks for under a driver root.
var Exposed = []string{Persistenced, FabricManager}

// ExposedSocket is the name of that socket.
const ExposedSocket = "socket"

// ExposedDir returns a daemon's directory in the operator's driver root.
func ExposedDir(daemon string) string { return layout.OperatorRoot + HostRun + daemon }

// Dir returns a daemon's relay. A propagated mount keeps its flags, so there is one with
// read-only sockets, and one for nested runtimes, which need them writable.
func Dir(stateDir, daemon string, writable bool) string {
	if writable {
		return path.Join(stateDir, "sockets/rw", daemon)
	}
	return path.Join(stateDir, "sockets/ro", daemon)
}

// Socket is an O_PATH handle of a daemon's socket or pipe.
type Socket struct {
	ID  rootfs.FileID
	UID uint32
	fd  int
}

// Open returns nil unless a directory has a socket or a pipe of that name. It follows
// no link in either, as the daemon's user could point one at any file of the host.
func Open(root *rootfs.Root, dir, name string) (socket *Socket) {
	const handle = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	_ = root.InParent("open", dir, func(parent int, base string) error {
		holder, err := unix.Openat(parent, base, handle|unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer unix.Close(holder)
		fd, err := unix.Openat(holder, name, handle, 0)
		if err != nil {
			return err
		}
		var stat unix.Stat_t
		err = unix.Fstat(fd, &stat)
		if fileType := stat.Mode & unix.S_IFMT; fileType != unix.S_IFSOCK && fileType != unix.S_IFIFO {
			unix.Close(fd)
			return err
		}
		socket = &Socket{ID: rootfs.FileID{Device: stat.Dev, Inode: stat.Ino}, UID: stat.Uid, fd: fd}
		return nil
	})
	return socket
}

// Identify returns the ID of what Open finds, or zero.
func Identify(root *rootfs.Root, dir, name string) rootfs.FileID {
	socket := Open(root, dir, name)
	if socket == nil {
		return rootfs.FileID{}
	}
	defer socket.Close()
	return socket.ID
}

// Bind mounts the socket on a file. Connecting needs no writable mount, but changing its mode or owner does.
func (s *Socket) Bind(root *rootfs.Root, unsafeTarget string, writable bool) error {
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}
	if writable {
		attr.Attr_set, attr.Attr_clr = 0, unix.MOUNT_ATTR_RDONLY
	}
	return root.Bind(s.fd, unsafeTarget, attr)
}

// Link gives the socket another name on its own mount, in place of any file there.
func (s *Socket) Link(root *rootfs.Root, file string) error {
	return root.Replace("link", file, func(dir int, name string) error {
		return unix.Linkat(unix.AT_FDCWD, rootfs.ProcPath(s.fd), dir, name, unix.AT_SYMLINK_FOLLOW)
	})
}

func (s *Socket) Close() { _ = unix.Close(s.fd) }
