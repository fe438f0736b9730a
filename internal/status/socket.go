package status

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/state"
)

const (
	timeout       = 5 * time.Second
	maxSockets    = 1024
	maxReportSize = 16 << 20
)

// Server answers each connection with a report, and reads nothing.
type Server struct {
	state.Dir
	Report func() Report

	listener *net.UnixListener
	socket   string
}

// Keep makes the socket if it is missing, and removes those of daemons that were killed.
// The state directory must be locked.
func (s *Server) Keep() error {
	if s.listener != nil && s.Host.Has(s.socket, unix.S_IFSOCK) {
		return nil
	}
	s.Close()
	dir := s.Join(state.StatusDir)
	if err := s.Host.MkdirAll(dir); err != nil {
		return err
	}
	others, _ := sockets(s.Dir)
	for _, other := range others {
		if conn, err := (hostsocket.Socket{Host: s.Host, Path: other}).Dial(); err == nil {
			conn.Close()
		} else if errors.Is(err, unix.ECONNREFUSED) {
			_ = s.Host.Remove(other)
		}
	}
	name := rand.Text()
	return s.Host.WithHandle(dir, func(fd int) (err error) {
		// A report names pods, which other users of the host need not know.
		if err := unix.Chmod(rootfs.ProcPath(fd), 0o700); err != nil {
			return err
		}
		if s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path.Join(rootfs.ProcPath(fd), name)}); err != nil {
			return err
		}
		s.listener.SetUnlinkOnClose(false)
		s.socket = path.Join(dir, name)
		go s.serve(s.listener)
		return nil
	})
}

func (s *Server) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			// We are out of descriptors.
			time.Sleep(time.Second)
			continue
		}
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_ = json.NewEncoder(conn).Encode(s.Report())
		conn.Close()
	}
}

func (s *Server) Close() {
	if s.listener != nil {
		_ = s.Host.Remove(s.socket)
		s.listener.Close()
		s.listener = nil
	}
}

func sockets(dir state.Dir) (paths []string, err error) {
	entries, err := dir.Host.ReadDir(dir.Join(state.StatusDir), maxSockets)
	for _, entry := range entries {
		paths = append(paths, path.Join(dir.Path, state.StatusDir, entry.Name()))
	}
	return paths, err
}

// Ask returns the report of a running daemon, by preference of one that is connected.
// It returns neither a report nor an error if none listens.
func Ask(dir state.Dir) (best *Report, failure error) {
	paths, failure := sockets(dir)
	if errors.Is(failure, fs.ErrNotExist) {
		return nil, nil
	}
	for _, socket := range paths {
		switch report, err := ask(dir.Host, socket); {
		case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, fs.ErrNotExist):
		case err != nil:
			failure = err
		case best == nil || report.Link.Connected:
			best = report
		}
	}
	if best != nil {
		return best, nil
	}
	return nil, failure
}

func ask(host *rootfs.Root, socket string) (*Report, error) {
	conn, err := hostsocket.Socket{Host: host, Path: socket}.Dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	report := &Report{}
	return report, json.NewDecoder(io.LimitReader(conn, maxReportSize)).Decode(report)
}
