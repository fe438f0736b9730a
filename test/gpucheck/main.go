// Command gpucheck is the "run" of the GPU bundle. It tries the product on the
// machine's own GPU, and prints a report. It exits with 0 if every step passed,
// 1 if one failed, and 3 if there is no GPU or the machine did not allow them all.
//
// It works in mount, PID, network and cgroup namespaces of its own, where the machine's files are read-only
// and its containerd, kubelet and plugin are out of sight. Only SIGKILL leaves something: an empty cgroup.
// Where namespaces are not allowed, the driver's own programs run in place, and do what they always do:
// they make missing device nodes and reset the modes of others.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"nri-nvidia-driver/test/isolate"
	"nri-nvidia-driver/test/node"
)

const (
	exitFailed     = 1
	exitUsage      = 2
	exitNotAllowed = 3
	// exitNoNamespaces is only between our own processes.
	exitNoNamespaces = 4

	// stageVariable tells this program why it was started again.
	stageVariable = "GPU_CHECK_STAGE"
)

const usage = `Usage: gpu-check/run

Tries nri-nvidia-driver on this machine's GPU, in containers of its own, and
prints a report. Run it as root. It takes no arguments and leaves nothing behind.
It exits with 0 if every step passed, 1 if one failed, and 3 if there is no GPU
or the machine did not allow every step.`

// init is the first process of the namespaces.
func init() {
	if os.Getenv(stageVariable) != "init" {
		return
	}
	err := errors.Join(prepareNamespaces(), os.Setenv(stageVariable, "inside"))
	if err == nil {
		err = isolate.Supervise()
	}
	fmt.Fprint(os.Stderr, err)
	os.Exit(exitNoNamespaces)
}

func main() {
	switch os.Getenv(stageVariable) {
	case "inside":
		// containerd passes this on to the runtime that it starts.
		_ = os.Setenv(stageVariable, "runtime")
		os.Exit(check(bundleInside, scratchInside, nil))
	case "runtime":
		log.Fatal(becomeRunc(os.Args))
	case "idle":
		for {
			time.Sleep(time.Hour)
		}
	case "open":
		openDevices(os.Args[1:])
	default:
		if len(os.Args) > 1 {
			fmt.Fprintln(os.Stderr, usage)
			os.Exit(exitUsage)
		}
		os.Exit(start())
	}
}

func start() int {
	if !node.Exists("/proc/driver/nvidia") && !node.Exists("/sys/module/nvidia") && !node.Exists("/dev/nvidiactl") {
		fmt.Println("This machine has no GPU to check: NVIDIA's kernel module is not loaded.")
		return exitNotAllowed
	}
	program, err := os.Executable()
	bundle := filepath.Dir(program)
	if err != nil || !node.Exists(bundle+"/bin/nri-nvidia-driver") || !node.Exists(bundle+"/probes") {
		fmt.Fprintf(os.Stderr, "%q lacks the rest of the bundle. Unpack all of gpu-check.tar.gz, and run gpu-check/run.\n", bundle)
		return exitUsage
	}
	if os.Geteuid() != 0 {
		defer fmt.Println("Run it again as root to try containers too.")
		return checkInPlace(bundle, errors.New("containers need root"))
	}
	var stderr strings.Builder
	err = isolate.Run(os.Stdout, &stderr, isolate.BelowTheCaller, []string{stageVariable + "=init"})
	// The code counts only if nothing else went wrong, such as the removal of a cgroup.
	code := -1
	if exit, ended := errors.AsType[*exec.ExitError](err); ended && err.Error() == exit.Error() {
		code = exit.ExitCode()
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, isolate.ErrNoNamespaces):
		return checkInPlace(bundle, err)
	case code == exitNoNamespaces:
		return checkInPlace(bundle, errors.New(stderr.String()))
	case code == exitFailed || code == exitNotAllowed:
		fmt.Fprint(os.Stderr, &stderr)
		return code
	case code == isolate.Signalled+int(syscall.SIGPIPE):
		return exitFailed
	case errors.Is(err, isolate.ErrInterrupted):
		fmt.Fprintf(os.Stderr, "\nThe check was %v.\n", err)
		return exitFailed
	}
	fmt.Fprintf(os.Stderr, "\nThe check did not end as it should: %v\n%s", err, &stderr)
	return exitFailed
}

// checkInPlace tries what needs no container.
func checkInPlace(bundle string, obstacle error) int {
	scratch, err := os.MkdirTemp("", "gpu-check-")
	if err != nil {
		fmt.Fprintf(os.Stderr, "%v; set TMPDIR to a writable directory\n", err)
		return exitFailed
	}
	defer os.RemoveAll(scratch)
	// Or a reader that stops early would end us before we have cleaned up.
	signal.Ignore(syscall.SIGPIPE)
	ended := make(chan int, 1)
	go func() { ended <- check(bundle, scratch, obstacle) }()
	select {
	case code := <-ended:
		return code
	case <-isolate.Interrupts():
		return exitFailed
	}
}
