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
	"errors"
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

// Host reads one host, and comes from [Open]. Only AskNVML and ModuleIsLive may run beside another of its methods.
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
	root, err := rootfs.OpenHost(options.HostRoot)
	if err != nil {
		return nil, err
	}
	seen := watch.New(root)
	return &Host{
		options: options, root: root, seen: seen, machine: elffile.Native(), lstats: map[string]lstatResult{},
		procfs: watch.NewReader(seen, cmp.Or(options.ProcfsTimeout, defaultProcfsTimeout)), users: map[string]string{},
	}, nil
}

// Close releases the host.
func (h *Host) Close() {
	unpin(h.pinned)
	h.pinned = nil
	h.root.Close()
}

// Changed cheaply reports whether anything read since the last call of Module
// may be different now. It reads no file that takes the driver's locks.
func (h *Host) Changed() bool { return h.procfs.Changed() || h.seen.Changed() }

// Find returns the driver of the loaded module. If NVML is withheld or fails, the
// GPUs are from procfs alone and the last warning says why. If the host has no usable
// driver, the error holds an [*Error], and with no module or on a host that [Host.Unserved] names
// it matches ErrNoModule.
// If ctx ends first, the error is its.
func Find(ctx context.Context, options Options) (*Driver, error) {
	host, err := Open(options)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	var install *Install
	module, err := host.Module()
	if err == nil {
		install, err = host.Install(module.Version)
	}
	if err := cmp.Or(host.Unserved(module, install), err); err != nil {
		return nil, err
	}
	driver := &Driver{Module: *module, Install: *install, Shares: host.Shares(install.Root)}
	driver.Warnings = append(driver.Warnings, install.DescribeUnknown()...)
	for _, file := range module.Unreadable {
		driver.Warnings = append(driver.Warnings, file+" cannot be read, so what it describes is left out")
	}

	answered, err := host.AskNVML(ctx, module, NVMLOptions{Library: install.NVML().Source})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err == nil {
		driver.Module = *answered
		return driver, nil
	}
	driver.Warnings = append(driver.Warnings, "the GPUs are from procfs alone, as "+err.Error())
	if errors.Is(err, probe.ErrNoGPU) {
		for i := range driver.GPUs {
			driver.GPUs[i].Fault = probe.NotFound
		}
	}
	return driver, nil
}
