// Package probe asks NVML about GPUs in a short-lived child process.
//
// NVML can hang or crash, and its open handles block a module unload, so it is
// never loaded into the caller. The child is the calling program itself, which
// this package's init turns aside before main. moby's reexec would need a call
// in the main of every program that uses package discover.
package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

const (
	childName     = "nri-nvidia-driver-nvml"
	maxReportSize = 4 << 20
	// DefaultTimeout is how long NVML may take for one GPU.
	DefaultTimeout = 30 * time.Second
)

// NotFound is the fault of a GPU that the kernel lists and NVML does not.
const NotFound = "NVML cannot find it"

// WhereToLook is the first step in repairing a GPU.
const WhereToLook = `look for NVRM messages in the kernel log (dmesg): "RmInitAdapter failed" marks a GPU that did not start, ` +
	`often after a line on missing firmware, and "Xid" one that broke down`

// ErrNoGPU is not the fault of each GPU, since nothing then shows that NVML could find one from here.
var ErrNoGPU = errors.New("no GPU has initialised: NVML finds none of those that the module lists")

var errEarlierChild = errors.New("an earlier NVML process has not ended")

// Request says what to ask. Its paths are as the caller sees them.
type Request struct {
	Library string
	// Nodes has the device numbers for a /dev of NVML's own. A pod's /dev is a copy from
	// when it started, and as root NVML would reset the owner and mode of the host's nodes.
	Nodes map[string]uint64
	// GPUs maps bus IDs to the paths of their nodes.
	GPUs map[string]string
	// Suspects are the bus IDs of those that have had a fatal error.
	Suspects []string
	// Usage asks only for that.
	Usage bool
	// Limit is applied to those GPUs in place of a query, if it is set.
	Limit *MemoryLimit
}

// MemoryLimit bounds what the processes of a cgroup may allocate on one GPU, in bytes.
type MemoryLimit struct {
	Cgroup     string
	Soft, Hard uint64
}

// Report is NVML's answer, unchecked.
type Report struct {
	Error string
	// NoGPU is set if NVML works and finds none of the GPUs.
	NoGPU       bool
	CUDAVersion string
	// GPUs is keyed by bus ID, and lacks those that NVML was not let to see.
	GPUs map[string]GPU
	// Usage is keyed by bus ID too.
	Usage map[string]Usage
	// CannotLimit is set if the driver or a GPU has no means to apply a limit.
	CannotLimit bool
}

// GPU is what NVML says of one GPU. With a Fault, nothing else is set.
type GPU struct {
	Fault        string
	Index, Minor int
	UUID         string
	Brand, Arch  string
	MIGMode      bool
	MIG          []MIG
	// NVLinks has the bus ID at the far end of each active link.
	NVLinks   []string
	MemoryMiB int
	Model     string
	// Cleared is set if the driver can tell, and asks for no recovery.
	MIGCapable, AwaitsFabric, Cleared bool
}

// Usage is what a GPU does at one moment. A figure that it cannot give is nil.
type Usage struct {
	// Busy is from 0 to 1.
	Busy, MemoryBytes, Celsius, Watts *float64
	Processes                         []Process
}

// Process is one in the caller's PID namespace, with its memory on one GPU or MIG device.
type Process struct {
	PID                          int
	GPUInstance, ComputeInstance int
	MemoryBytes                  uint64
}

type MIG struct {
	Index, GPUInstance, ComputeInstance int
	UUID, Profile                       string
	Graphics                            bool
	MemoryMiB                           int
}

// Lock keeps a second child from starting. One that is stuck in the kernel cannot even
// be killed, and others would only pile up behind it. It is false if ctx ends first.
type Lock = func(ctx context.Context) (unlock func(), ok bool)

var alive = make(chan struct{}, 1)

// InProcess is the Lock for a program that shares none with others.
func InProcess(ctx context.Context) (unlock func(), ok bool) {
	select {
	case alive <- struct{}{}:
		return func() { <-alive }, true
	case <-ctx.Done():
		return nil, false
	}
}

// Ask runs the child until it answers or ctx ends. The wait for the lock and the query may each take the timeout.
func Ask(ctx context.Context, request Request, lock Lock, timeout time.Duration) (*Report, error) {
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	unlock, ok := lock(waiting)
	if !ok {
		return nil, errEarlierChild
	}
	ctx, cancel = context.WithTimeout(ctx, timeout)
	defer cancel()
	var report *Report
	done := make(chan error, 1)
	go func() {
		var err error
		report, err = runChild(ctx, request)
		unlock()
		done <- err
	}()
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return report, err
		}
	case <-ctx.Done():
	}
	return nil, fmt.Errorf("NVML did not answer in time: %w", ctx.Err())
}

// Timeout scales the time for one GPU to several. Without persistence each needs seconds to initialise.
func Timeout(forOne time.Duration, gpus int) time.Duration {
	forOne = cmp.Or(forOne, DefaultTimeout)
	return forOne + forOne/4*time.Duration(max(gpus-1, 0))
}

func runChild(ctx context.Context, request Request) (*Report, error) {
	// Pdeathsig fires when the starting thread ends, so hold on to it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	argument, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	// A pipe of its own, since a library may print anything.
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	child := exec.CommandContext(ctx, "/proc/self/exe", string(argument))
	child.Args[0] = childName
	child.Env = []string{}
	child.ExtraFiles = []*os.File{writer}
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	err = child.Start()
	writer.Close()
	if err != nil {
		return nil, fmt.Errorf("cannot start the NVML process: %w", err)
	}
	var report Report
	decodeErr := json.NewDecoder(io.LimitReader(reader, maxReportSize)).Decode(&report)
	reader.Close()
	if waitErr := child.Wait(); decodeErr != nil {
		return nil, fmt.Errorf("the NVML process ended without an answer (%v)", waitErr) //nolint:errorlint // may be nil
	}
	if report.Error != "" {
		return nil, errors.New(report.Error)
	}
	if report.NoGPU {
		return nil, ErrNoGPU
	}
	return &report, nil
}
