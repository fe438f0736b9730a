// Package isolate runs this program again in mount, PID, network and cgroup
// namespaces of its own. When that ends, the kernel takes everything away.
package isolate

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrNoNamespaces means that the machine does not allow them.
var ErrNoNamespaces = errors.New("cannot make namespaces")

// ErrInterrupted means that a signal to this program ended the namespaces.
var ErrInterrupted = errors.New("interrupted")

// Signalled plus a signal's number is the exit code when that ended the program inside.
const Signalled = 128

// Interrupts returns the signals that would otherwise end this program before it has cleaned up.
func Interrupts() chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	return signals
}

// Attributes make a process the first of new namespaces, which end with its parent.
func Attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Pdeathsig:  syscall.SIGKILL,
	}
}

// Run runs this program with more variables, and then removes its cgroups. The
// program must prepare the namespaces in an init function, which keeps to one
// thread: Begin, its own mounts, MountCgroups, and last Supervise.
func Run(stdout, stderr io.Writer, placement Placement, variables []string, args ...string) (err error) {
	interrupted := Interrupts()
	defer signal.Stop(interrupted)

	cgroup := "nri-nvidia-node-" + rand.Text()[:10]
	first := exec.Command("/proc/self/exe", args...)
	first.Env = append(append(os.Environ(), cgroupVariable+"="+cgroup, fmt.Sprint(placementVariable, "=", placement)), variables...)
	first.Stdout, first.Stderr, first.SysProcAttr = stdout, stderr, Attributes()
	// Begin asks for this itself. Go's way has the first process signal itself, which Linux ignores and gVisor does not.
	first.SysProcAttr.Pdeathsig = 0
	if err := first.Start(); err != nil {
		return fmt.Errorf("%w: %w", ErrNoNamespaces, errors.Unwrap(err))
	}
	defer func() { err = errors.Join(err, removeCgroups(cgroup, placement)) }()
	ended := make(chan error, 1)
	go func() { ended <- first.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-interrupted:
		_ = first.Process.Kill()
		<-ended
		return ErrInterrupted
	}
}

// Begin cuts the mounts off from the machine's, and starts the network.
func Begin() error {
	unix.Umask(0o022)
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("cannot keep our mounts from the machine: %w", err)
	}
	return raiseLoopback()
}

// Mount makes the target directory if nothing is there, and mounts on it.
func Mount(source, target, fstype string, flags uintptr, data string) error {
	if _, err := os.Stat(target); err != nil {
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
	}
	if err := unix.Mount(source, target, fstype, flags, data); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

// Supervise starts this program once more, reaps orphans until that ends, and
// exits as it did. It returns only if the program cannot be started.
func Supervise() error {
	program, err := syscall.ForkExec("/proc/self/exe", os.Args, &syscall.ProcAttr{Dir: "/", Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	if err != nil {
		return err
	}
	for {
		var status unix.WaitStatus
		if pid, _ := unix.Wait4(-1, &status, 0, nil); pid == program {
			if status.Signaled() {
				os.Exit(Signalled + int(status.Signal()))
			}
			os.Exit(status.ExitStatus())
		}
	}
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
