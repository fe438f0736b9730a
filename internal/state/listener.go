package state

import (
	"crypto/rand"
	"errors"
	"net"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const maxSockets = 1024

// Listener is one daemon's socket, in a directory that has one for each daemon. Only root can reach it.
type Listener struct {
	Dir  Dir
	Name string
	// Answer is called for each connection, on a goroutine of its own.
	Answer func(net.Conn)

	listener *net.UnixListener
	socket   string
}

// Sockets returns the host paths of those in one of its directories.
func (d Dir) Sockets(name string) (paths []string, err error) {
	entries, err := d.Host.ReadDir(d.Join(name), maxSockets)
	for _, entry := range entries {
		paths = append(paths, path.Join(d.Path, name, entry.Name()))
	}
	return paths, err
}

// DialAll connects to each daemon of a host that listens in such a directory, whatever its state directory.
func DialAll(host *rootfs.Root, name string) (conns []net.Conn) {
	for _, dir := range Mounted(host) {
		sockets, _ := Dir{Host: host, Path: dir}.Sockets(name)
		for _, socket := range sockets {
			if conn, err := (hostsocket.Socket{Host: host, Path: socket}).Dial(); err == nil {
				conns = append(conns, conn)
			}
		}
	}
	return conns
}

// Keep makes the socket if it is missing, and removes those of daemons that were killed.
// The state directory must be locked.
func (l *Listener) Keep() error {
	host, dir := l.Dir.Host, l.Dir.Join(l.Name)
	if l.listener != nil && host.Has(l.socket, unix.S_IFSOCK) {
		return nil
	}
	l.Close()
	if err := host.MkdirAll(dir); err != nil {
		return err
	}
	others, _ := l.Dir.Sockets(l.Name)
	for _, other := range others {
		if conn, err := (hostsocket.Socket{Host: host, Path: other}).Dial(); err == nil {
			conn.Close()
		} else if errors.Is(err, unix.ECONNREFUSED) {
			_ = host.Remove(other)
		}
	}
	name := rand.Text()
	return host.WithHandle(dir, func(fd int) (err error) {
		if err := unix.Chmod(rootfs.ProcPath(fd), 0o700); err != nil {
			return err
		}
		if l.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path.Join(rootfs.ProcPath(fd), name)}); err != nil {
			return err
		}
		l.listener.SetUnlinkOnClose(false)
		l.socket = path.Join(dir, name)
		go l.serve(l.listener)
		return nil
	})
}

func (l *Listener) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			// We are out of descriptors.
			time.Sleep(time.Second)
			continue
		}
		go func() {
			defer conn.Close()
			l.Answer(conn)
		}()
	}
}

func (l *Listener) Close() {
	if l.listener != nil {
		_ = l.Dir.Host.Remove(l.socket)
		l.listener.Close()
		l.listener = nil
	}
}
