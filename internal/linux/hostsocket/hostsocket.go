// Package hostsocket reaches sockets under a root. It is apart from rootfs, as the hook must not link net.
package hostsocket

import (
	"errors"
	"io/fs"
	"net"

	"nri-nvidia-driver/internal/linux/rootfs"
)

// Dial connects to a socket. It goes by descriptor, since the path may be longer than an address holds.
func Dial(root *rootfs.Root, unsafePath string) (conn net.Conn, err error) {
	err = root.WithHandle(unsafePath, func(fd int) error {
		conn, err = net.Dial("unix", rootfs.ProcPath(fd))
		return err
	})
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "connect to", Path: unsafePath, Err: err}
	}
	return conn, nil
}
