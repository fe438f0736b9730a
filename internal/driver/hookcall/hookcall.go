// Package hookcall is how the hook asks a daemon for what a static program cannot do: to call NVML, and to tell the pod.
package hookcall

import (
	"encoding/json"
	"errors"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	// Dir is in the state directory, and has a socket for each daemon.
	Dir = "calls"

	// MemoryCommand is the subcommand of nvidia-cdi-hook that applies the two variables, which are in MiB.
	MemoryCommand   = "apply-cuda-memory-limits"
	LimitVariable   = "NVIDIA_GPU_MEMORY_LIMIT"
	RequestVariable = "NVIDIA_GPU_MEMORY_REQUEST"
	// CeilingFlag of that subcommand is a limit that the variables can only lower.
	CeilingFlag = "at-most"
	// NotEnforced is followed by the cause.
	NotEnforced = LimitVariable + " and " + RequestVariable + " are not enforced, as "

	// Timeout covers a wait for another NVML process, and is less than the kubelet waits for the runtime.
	Timeout = 100 * time.Second
)

// Call is about one container.
type Call struct {
	ID string
	// Shortfall is what the hook has left undone, for the pod's Event. Without it, Memory is set.
	Shortfall string
	Memory    Memory
}

// Memory is a container's bounds on each of its GPUs.
type Memory struct {
	// Cgroup is its path in the unified hierarchy, if it has one.
	Cgroup string
	GPUs   []string
	// These are the container's text.
	Limit, Request string
}

// Reply has an error if the container must not start.
type Reply struct{ Error string }

// ErrNoDaemon means that none has answered.
var ErrNoDaemon = errors.New("no nri-nvidia-driver that serves a driver runs on this node; start it, and create the container again")

// Send asks each daemon until one answers, as one may end meanwhile.
func (c Call) Send(stateDir string, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	dir, err := os.Open(path.Join(stateDir, Dir))
	if err != nil {
		return ErrNoDaemon
	}
	defer dir.Close()
	sockets, _ := dir.Readdirnames(0)
	for _, socket := range sockets {
		// By descriptor, since the path may be longer than an address holds.
		switch reply, err := c.exchange(path.Join(rootfs.ProcPath(int(dir.Fd())), socket), deadline); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return errors.New("nri-nvidia-driver has not answered in time")
		case err != nil:
		case reply.Error != "":
			return errors.New(reply.Error)
		default:
			return nil
		}
	}
	return ErrNoDaemon
}

// exchange does without package net, whose initialisation every container would pay for.
func (c Call) exchange(socket string, deadline time.Time) (reply Reply, err error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return reply, err
	}
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: socket}); err != nil {
		unix.Close(fd)
		return reply, err
	}
	conn := os.NewFile(uintptr(fd), socket)
	defer conn.Close()
	if err := errors.Join(conn.SetDeadline(deadline), json.NewEncoder(conn).Encode(c)); err != nil {
		return reply, err
	}
	err = json.NewDecoder(conn).Decode(&reply)
	return reply, err
}
