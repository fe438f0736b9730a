// Package probe asks NVML about GPUs in a short-lived child process.
//
// NVML can hang or crash, and its open handles block a module unload, so it is
// never loaded into the caller. The child is the calling program itself, which
// this package's init turns aside before main.
package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

const (
	childName     = "nri-nvidia-driver-nvml"
	maxReportSize = 4 << 20
)

// NotFound is the fault of a GPU that the kernel lists and NVML does not.
const NotFound = "NVML cannot find it"

// WhereToLook is the first step in mending a GPU.
const WhereToLook = `look for NVRM messages in the kernel log (dmesg): "RmInitAdapter failed" marks a GPU that did not start, ` +
	`often after a line on missing firmware, and "Xid" one that broke down`

// ErrNoGPU is not the fault of each GPU, since nothing then shows that NVML could find one from here.
var ErrNoGPU = errors.New("no GPU has initialised: NVML finds none of those that the module lists")

// ErrEarlierChild is the result of a query that never got its turn.
var ErrEarlierChild = errors.New("an earlier NVML process has not ended")

// Unanswered is the warning for a driver of which NVML has said nothing.
func Unanswered(err error) string { return "the GPUs are from procfs alone, as " + err.Error() }

// Request says what to ask. Its paths are as the caller sees them.
type Request struct {
	Library string
	// Dev is the host's /dev. A pod's own is a copy from when it started.
	Dev string
	// ReadOnly gives NVML a /dev of its own instead, with the device numbers in
	// Nodes. As root it would reset the owner and mode of the host's nodes.
	ReadOnly bool
	Nodes    map[string]uint64
	// GPUs maps bus IDs to the paths of their nodes.
	GPUs map[string]string
}

// Report is NVML's answer, unchecked.
type Report struct {
	Error string
	// NoGPU is set if NVML works and finds none of the GPUs.
	NoGPU       bool
	CUDAVersion string
	// GPUs is keyed by bus ID, and lacks those that NVML was not let to see.
	GPUs map[string]GPU
}

// GPU is what NVML says of one GPU. With a Fault, nothing else is set.
type GPU struct {
	Fault        string
	Index, Minor int
	UUID         string
	Brand, Arch  string
	MIGMode      bool
	MIG          []MIG
}

// MIG is one MIG device.
type MIG struct {
	Index, GPUInstance, ComputeInstance int
	UUID                                string
	Graphics                            bool
}

// alive is full from a child's start until it has ended. One that is stuck in
// the kernel cannot even be killed, and others would only pile up behind it.
var alive = make(chan struct{}, 1)

// AwaitChild returns once no child is alive.
func AwaitChild() {
	alive <- struct{}{}
	<-alive
}

// Ask runs the child until it answers or ctx ends.
func Ask(ctx context.Context, request Request) (*Report, error) {
	return ask(ctx, func() (*Report, error) { return runChild(ctx, request) })
}

func ask(ctx context.Context, child func() (*Report, error)) (*Report, error) {
	if ctx.Err() != nil {
		return nil, fmt.Errorf("NVML was not asked in time: %w", ctx.Err())
	}
	select {
	case alive <- struct{}{}:
	case <-ctx.Done():
		return nil, ErrEarlierChild
	}
	type result struct {
		report *Report
		err    error
	}
	done := make(chan result, 1)
	go func() {
		report, err := child()
		<-alive
		done <- result{report, err}
	}()
	select {
	case r := <-done:
		if ctx.Err() == nil {
			return r.report, r.err
		}
	case <-ctx.Done():
	}
	return nil, fmt.Errorf("NVML did not answer in time: %w", ctx.Err())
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
	child := exec.CommandContext(ctx, "/proc/self/exe", string(argument))
	child.Args[0] = childName
	child.Env = []string{}
	child.ExtraFiles = []*os.File{writer}
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	err = child.Start()
	writer.Close()
	if err != nil {
		reader.Close()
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
