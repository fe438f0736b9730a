package nri

import (
	"errors"
	"fmt"
	"net"
	"time"

	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// Socket is the runtime's NRI socket.
type Socket struct {
	Host *rootfs.Root
	Path string
}

// socketIdentity differs for each start of the runtime. It is zero while there is no socket.
type socketIdentity struct {
	file rootfs.FileID
	made time.Time
}

// Dial connects. Until somebody registers on a connection, the runtime's containers are not held up.
func (s Socket) Dial() (net.Conn, error) {
	conn, err := hostsocket.Dial(s.Host, s.Path)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to the NRI socket %q: %w", s.Path, errors.Unwrap(err))
	}
	return conn, nil
}

// identity looks at the socket's file.
func (s Socket) identity() socketIdentity {
	info, err := s.Host.Stat(s.Path)
	if err != nil {
		return socketIdentity{}
	}
	return socketIdentity{info.ID(), info.Changed()}
}

// listens reports whether the runtime that made a socket still lives.
func (s Socket) listens(known socketIdentity) bool {
	conn, err := s.Dial()
	if err != nil {
		return false
	}
	conn.Close()
	return s.identity() == known
}
