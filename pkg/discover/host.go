// Package discover finds a host's NVIDIA driver. It changes nothing.
//
// [Find] returns the whole [Driver] in one call. A program that follows a host as
// it changes takes the steps itself, on a [Host]. The loaded kernel module decides
// what the driver is: [Host.Module] reads its version and devices, [Host.Install]
// finds the files of that version, [Host.Shares] adds its daemons' sockets, and
// [Host.AskNVML] adds what only NVML knows. Nobody modifies a Driver afterwards.
//
// Every path in a result is a host path, free of the host root's prefix.
//
// AskNVML runs the calling program again as its child. An init function that
// this package imports takes over there, so the program's main never runs in it.
package discover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/linux/watch"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/problem"
)

const defaultProcfsTimeout = 10 * time.Second

// Options say where and how to look. The zero value suits a program that runs on the host.
type Options struct {
	// HostRoot is where the host's / is visible. The default is /.
	HostRoot string
	// DriverRoots are host paths to search in place of the known layouts.
	DriverRoots []string
	// AllowUntrustedDriver accepts files that another user could alter.
	AllowUntrustedDriver bool
	// NVML says whether NVML may be asked. The default is NVMLAuto.
	NVML NVMLMode
	// NVMLTimeout is how long Find gives NVML for one GPU, and a quarter of it is
	// added for each further one. The default is 30 seconds.
	NVMLTimeout time.Duration
	// NVMLLock waits until no other NVML process runs, and is false if ctx ends first. unlock is
	// called once the child has ended. The default knows only of this process's children.
	NVMLLock func(ctx context.Context) (unlock func(), ok bool)
	// ProcfsTimeout is how long a file of the module may block before it counts as
	// unreadable. The default is 10 seconds.
	ProcfsTimeout time.Duration
}

// Driver is all that is known of a usable driver.
type Driver struct {
	Module
	Install
	Shares []Share `json:"shares,omitempty"`
}

// Error is a reason why there is no usable driver, or why a container cannot have it.
// It has a Cause and a Fix.
type Error = problem.Error

// errNotOpen is what the zero Host answers.
var errNotOpen = &Error{Cause: "the host is not open", Fix: "get it from discover.Open"}

// Host reads one host. Only AskNVML may run beside another of its methods.
type Host struct {
	options Options
	root    *rootfs.Root
	seen    *watch.Set
	machine elffile.Machine
	lstats  map[string]lstatResult

	// procfs keeps what the module's files said during one load of it.
	procfs     *watch.Reader
	load       uint64
	unreadable []string
	pinned     []int
	// users has the module's reference count when each GPU without a UUID was last read.
	users map[string]string
}

// Open prepares to read a host.
func Open(options Options) (*Host, error) {
	if !slices.Contains([]NVMLMode{"", NVMLAuto, NVMLOn, NVMLOff}, options.NVML) {
		return nil, &Error{Cause: fmt.Sprintf("%q is no NVML mode", options.NVML), Fix: "use auto, on or off"}
	}
	if min(options.NVMLTimeout, options.ProcfsTimeout) < 0 {
		return nil, &Error{Cause: "a timeout is negative", Fix: "use zero for its default"}
	}
	if options.NVMLLock == nil {
		options.NVMLLock = probe.InProcess
	}
	options.HostRoot = cmp.Or(options.HostRoot, "/")
	root, err := rootfs.Open(options.HostRoot)
	if err != nil {
		return nil, (&Error{Cause: err.Error(), Fix: rootfs.HostRootFix}).Matching(err)
	}
	seen := watch.New(root)
	return &Host{
		options: options, root: root, seen: seen, machine: elffile.Native(), lstats: map[string]lstatResult{},
		procfs: watch.NewReader(seen, cmp.Or(options.ProcfsTimeout, defaultProcfsTimeout)), users: map[string]string{},
	}, nil
}

// Close releases the host.
func (h *Host) Close() {
	if h.root != nil {
		unpin(h.pinned)
		h.pinned = nil
		h.root.Close()
	}
}

// Changed cheaply reports whether anything read since the last call of Module
// may be different now. It reads no file that takes the driver's locks.
func (h *Host) Changed() bool { return h.root != nil && (h.procfs.Changed() || h.seen.Changed()) }
