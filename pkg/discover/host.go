// Package discover finds a host's NVIDIA driver. It changes nothing.
//
// The loaded kernel module decides what the driver is: [Host.Module] reads its
// version and devices, [Host.Install] finds the files of that version,
// [Host.Shares] adds its daemons' sockets, and [Host.AskNVML] adds what only
// NVML knows. Together they make a [Driver], which nobody modifies afterwards.
//
// Every path in a result is a host path, free of the host root's prefix.
//
// AskNVML runs the calling program again as its child. An init function that
// this package imports takes over there, so the program's main never runs in it.
package discover

import (
	"nri-nvidia-driver/internal/elffile"
	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/internal/watch"
)

// Options say where to look.
type Options struct {
	// HostRoot is where the host's / is visible.
	HostRoot string
	// DriverRoots are host paths to search in place of the known layouts.
	DriverRoots []string
	// AllowUntrustedDriver accepts files that another user could alter.
	AllowUntrustedDriver bool
}

// Driver is all that is known of a usable driver.
type Driver struct {
	Module
	Install
	Shares []Share `json:"shares,omitempty"`
}

// Error is a reason why there is no usable driver.
type Error struct {
	Cause, Fix string
}

func (e *Error) Error() string { return e.Cause + "; " + e.Fix }

// Host reads one host. Only AskNVML may run beside another of its methods.
type Host struct {
	options Options
	root    *rootfs.Root
	seen    *watch.Set
	machine elffile.Machine
	lstats  map[string]lstatResult
}

// Open prepares to read a host.
func Open(options Options) (*Host, error) {
	root, err := rootfs.OpenHost(options.HostRoot)
	if err != nil {
		return nil, err
	}
	return &Host{options: options, root: root, seen: watch.New(root), machine: elffile.Native(), lstats: map[string]lstatResult{}}, nil
}

// Close releases the host.
func (h *Host) Close() { h.root.Close() }

// Changed cheaply reports whether anything read since the last call of Module
// may be different now.
func (h *Host) Changed() bool { return h.seen.Changed() }
