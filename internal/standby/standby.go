// Package standby keeps a node served when a plugin that containerd has started ends.
//
// containerd starts a plugin once, and kills one that it drops. So the plugin starts a
// second process that only waits. Should the plugin end, that one runs the daemon through
// the NRI socket, as often as it takes. It ends with containerd, whose successor starts anew.
package standby

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// Command is the subcommand that must call Run.
const Command = "standby"

const (
	// The standby's descriptors for the two processes.
	pluginFD, runtimeFD = 3, 4

	// firstPause is also the time for a dying runtime, which hangs up first, to end.
	firstPause   = 200 * time.Millisecond
	longestPause = 30 * time.Second
	stopTimeout  = 5 * time.Second
)

// Start starts the standby of this process, which the runtime has given a config.
// dismiss is for an end that is meant.
func Start(config string) (dismiss func(), err error) {
	command := self(context.Background(), Command)
	for _, pid := range []int{os.Getpid(), os.Getppid()} {
		fd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			return nil, os.NewSyscallError("pidfd_open", err)
		}
		process := os.NewFile(uintptr(fd), "process")
		defer process.Close()
		command.ExtraFiles = append(command.ExtraFiles, process)
	}
	if config != "" {
		// Unlike a pipe, it can be read by one daemon after another.
		fd, err := unix.MemfdCreate("config", unix.MFD_CLOEXEC)
		if err != nil {
			return nil, os.NewSyscallError("memfd_create", err)
		}
		file := os.NewFile(uintptr(fd), "config")
		defer file.Close()
		if _, err := file.WriteString(config); err != nil {
			return nil, err
		}
		command.Stdin, command.Args = file, append(command.Args, "--config=/proc/self/fd/0")
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	go command.Wait() //nolint:errcheck // it only reaps
	return func() { _ = command.Process.Kill() }, nil
}

// self runs this very program, even if its file has been replaced.
func self(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, "/proc/self/exe", args...)
	command.Args[0], command.Stderr = os.Args[0], os.Stderr
	command.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, api.PluginSocketEnvVar+"=")
	})
	return command
}

// Run is the standby. It gives its flags to each daemon.
func Run(ctx context.Context, flags []string, log logrus.FieldLogger) error {
	for _, fd := range []int{pluginFD, runtimeFD} {
		if err := unix.PidfdSendSignal(fd, 0, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("%s is only for a plugin that containerd has started; use run", Command)
		}
		unix.CloseOnExec(fd)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		<-ended(runtimeFD)
		cancel()
	}()
	select {
	case <-ended(pluginFD):
	case <-ctx.Done():
	}
	// Pdeathsig follows the thread that started a process.
	runtime.LockOSThread()
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		log.Warn("the plugin has ended and the runtime has not, so we start it again")
		daemon, start := self(ctx, append([]string{"run"}, flags...)...), time.Now()
		daemon.Stdin, daemon.SysProcAttr = os.Stdin, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
		daemon.Cancel, daemon.WaitDelay = func() error { return daemon.Process.Signal(syscall.SIGTERM) }, stopTimeout
		if daemon.Run() == nil {
			// Somebody has told it to stop.
			return nil
		}
		if time.Since(start) > longestPause {
			pause = firstPause / 2
		}
	}
}

func ended(pidfd int32) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			if _, err := unix.Poll([]unix.PollFd{{Fd: pidfd, Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}()
	return done
}
