package status

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"path"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/state"
)

// Report is a daemon's view of the runtime and its containers.
type Report struct {
	Link    Link      `json:"link"`
	Missed  []Missed  `json:"missed"`
	Skipped []Skipped `json:"skipped"`
	// API is nil if the daemon does not use the Kubernetes API, and empty while that works.
	API *problem.Error `json:"api"`
	// Settings is empty while the daemon works as its config file says.
	Settings problem.Error `json:"settings"`
}

// Link is the state of the NRI connection.
type Link struct {
	Connected bool          `json:"connected"`
	Trouble   problem.Error `json:"trouble"`
	// Idle is set on a node with no NVIDIA GPU, where the daemon does not register.
	Idle bool `json:"idle"`
	// Deferred is set while it puts that off for a pod that is stopping.
	Deferred bool `json:"deferred"`
	// Syncing is set while it waits for NRI's Synchronize.
	Syncing bool `json:"syncing"`
	// Retry is set after that has failed.
	Retry time.Time `json:"retry,omitzero"`
	// Large are the largest containers that may be why.
	Large []Large `json:"large"`
}

// Names are how people know a container.
type Names struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	Container string `json:"container"`
}

func (n Names) String() string {
	return fmt.Sprintf("container %q of pod %q in namespace %q", n.Container, n.Pod, n.Namespace)
}

func (n Names) Compare(other Names) int {
	return cmp.Or(cmp.Compare(n.Namespace, other.Namespace), cmp.Compare(n.Pod, other.Pod),
		cmp.Compare(n.Container, other.Container))
}

func (n Names) Fields() logrus.Fields {
	return logrus.Fields{"namespace": n.Namespace, "pod": n.Pod, "container": n.Container}
}

// Recreate is the remedy for a container that we leave as it is.
func (n Names) Recreate() string {
	return fmt.Sprintf("recreate the pod, which ends its work; if a controller owns it: kubectl delete pod --namespace %q %q", n.Namespace, n.Pod)
}

type Large struct {
	Names
	Bytes int `json:"bytes"`
}

// Skipped is a running container that asked for a GPU, and that the settings leave without our driver.
type Skipped struct {
	Names
	// ID and PID let doctor look into it.
	ID  string `json:"id"`
	PID uint32 `json:"pid"`
	// Handler is its runtime handler, if that is among the reasons.
	Handler string `json:"handler"`
	// One of these is set if its namespace would have to be shared, or trusted.
	NeedsSharing bool `json:"needsSharing"`
	NeedsTrust   bool `json:"needsTrust"`
}

// Missed is a running container that lacks the driver it is entitled to.
type Missed struct {
	Names
	// Why says what keeps us from restarting it.
	Why string `json:"why"`
	// Pending is set if that should pass.
	Pending bool `json:"pending"`
	// Unallotted is set if it may only have its image's variable, and do its work without a GPU.
	Unallotted bool `json:"unallotted"`
}

// Remedy tells nobody to delete a pod that may be doing its work.
func (m Missed) Remedy() string {
	if m.Unallotted {
		return "if it needs no GPU, let it run, and give its next pod NVIDIA_VISIBLE_DEVICES=void; if it does, fix any cause that is named, and " + m.Recreate()
	}
	return m.Recreate()
}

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
