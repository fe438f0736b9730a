// Package hostsocket reaches sockets under a root. It is apart from rootfs, as the hook must not link net.
package hostsocket

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"nri-nvidia-driver/internal/linux/rootfs"
)

// Socket is a path under a root.
type Socket struct {
	Host *rootfs.Root
	Path string
}

// Identity differs for each start of a socket's server. It is zero while there is no socket.
type Identity struct {
	File rootfs.FileID
	Made time.Time
}

// Dial goes by descriptor, since the path may be longer than an address holds.
func (s Socket) Dial() (conn net.Conn, err error) {
	err = s.Host.WithHandle(s.Path, func(fd int) error {
		conn, err = net.Dial("unix", rootfs.ProcPath(fd))
		return err
	})
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = fmt.Errorf("socket %q: %w", s.Path, errno)
	}
	return conn, err
}

func (s Socket) Identity() Identity {
	info, err := s.Host.Stat(s.Path)
	if err != nil {
		return Identity{}
	}
	return Identity{info.ID(), info.Changed()}
}

// Listens reports whether the server that made a socket still lives. It connects and hangs up,
// which on the NRI socket makes containerd log a harmless "failed to register plugin, connection closed".
func (s Socket) Listens(known Identity) bool {
	conn, err := s.Dial()
	if err != nil {
		return false
	}
	conn.Close()
	return s.Identity() == known
}
