// Package standby keeps a node served when a plugin that containerd has started ends.
//
// containerd starts a plugin once, and kills one that it drops. So the daemon keeps a second
// process that only waits. Should the daemon end, that one runs another through the NRI
// socket, and should that one end, the daemon starts another. Both end with containerd, whose
// successor starts anew. This can go once containerd restarts its plugins, which 2.4 does not.
package standby

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/backoff"
)

// Command is the subcommand that must call Run.
const Command = "standby"

const (
	// Each of the two inherits a pidfd of the one that started it, and one of the runtime.
	partnerFD, runtimeFD = 3, 4
	// successorVariable tells a daemon that it has those.
	successorVariable = "NRI_NVIDIA_STANDBY"
	// configFlag names the config from the runtime, which is passed on as standard input.
	configFlag = "--config=/proc/self/fd/0"
)

// The first pause is also the time for a dying runtime, which hangs up first, to end.
var restartPause = backoff.Policy{First: 200 * time.Millisecond, Factor: 2, Longest: 30 * time.Second}

// Pair is one of the two processes.
type Pair struct {
	// partner is nil until there is one.
	partner, runtime *os.File
	// config is nil if the runtime gave none.
	config *os.File
}

// Launched is for a daemon that the runtime has started, and given a config.
func Launched(config string) (*Pair, error) {
	runtime, err := openProcess(os.Getppid())
	if err != nil || config == "" {
		return &Pair{runtime: runtime}, err
	}
	// Unlike a pipe, it can be read by one daemon after another.
	fd, err := unix.MemfdCreate("config", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	p := &Pair{runtime: runtime, config: os.NewFile(uintptr(fd), "config")}
	_, err = p.config.WriteString(config)
	return p, err
}

// Inherited returns nil unless the other of the two has started this process. Call it before starting any child.
func Inherited() *Pair {
	if os.Getenv(successorVariable) == "" {
		return nil
	}
	unix.CloseOnExec(partnerFD)
	unix.CloseOnExec(runtimeFD)
	p := &Pair{partner: os.NewFile(partnerFD, "partner"), runtime: os.NewFile(runtimeFD, "runtime")}
	if slices.Contains(os.Args, configFlag) {
		p.config = os.Stdin
	}
	return p
}

// Keep keeps a standby for this daemon. The returned context ends with the runtime. dismiss is for an end that is meant.
func (p *Pair) Keep(ctx context.Context, log logrus.FieldLogger) (_ context.Context, dismiss func()) {
	ctx, cancel := untilEnd(ctx, p.runtime)
	if p.partner != nil {
		log.Warn("the plugin has ended and the runtime has not, so its standby has started it again")
	} else if err := p.start(Command); err != nil {
		log.WithError(err).Warn("cannot start the standby")
	}
	var keeping sync.WaitGroup
	keeping.Go(func() {
		p.replacePartner(ctx, Command, func(err error) { log.WithError(err).Warn("the standby has ended, so we start another") })
	})
	return ctx, func() {
		cancel()
		keeping.Wait()
		if p.partner != nil {
			_ = unix.PidfdSendSignal(int(p.partner.Fd()), unix.SIGKILL, nil, 0)
		}
	}
}

// Run is the standby. A daemon that is told to stop ends it.
func Run(ctx context.Context) error {
	p := Inherited()
	if p == nil {
		return fmt.Errorf("%s is only for a plugin that containerd has started; use run", Command)
	}
	ctx, cancel := untilEnd(ctx, p.runtime)
	defer cancel()
	p.replacePartner(ctx, "run", func(error) {})
	return nil
}

// untilEnd returns a context that also ends with a process.
func untilEnd(ctx context.Context, process *os.File) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(process.Fd()), Events: unix.POLLIN}}, -1)
		}
	}()
	return ctx, cancel
}

// replacePartner starts a subcommand each time that the partner ends, until ctx does.
func (p *Pair) replacePartner(ctx context.Context, subcommand string, replaced func(error)) {
	for failures := 1; ; failures++ {
		if since := time.Now(); p.partner != nil {
			alive, _ := untilEnd(ctx, p.partner)
			<-alive.Done()
			if ctx.Err() != nil {
				return
			}
			p.partner.Close()
			p.partner = nil
			if time.Since(since) > restartPause.Longest {
				failures = 1
			}
		}
		if !backoff.Sleep(ctx, restartPause.After(failures)) {
			return
		}
		replaced(p.start(subcommand))
	}
}

// start runs this very program as the partner, even if its file has been replaced.
func (p *Pair) start(subcommand string) error {
	self, err := openProcess(os.Getpid())
	if err != nil {
		return err
	}
	defer self.Close()
	command := exec.Command("/proc/self/exe", subcommand)
	command.Args[0], command.Stderr, command.ExtraFiles = os.Args[0], os.Stderr, []*os.File{self, p.runtime}
	command.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, api.PluginSocketEnvVar+"=")
	}), successorVariable+"=1")
	if p.config != nil {
		command.Stdin, command.Args = p.config, append(command.Args, configFlag)
	}
	if err := command.Start(); err != nil {
		return err
	}
	// Its number stays its own until it is reaped.
	p.partner, err = openProcess(command.Process.Pid)
	go command.Wait() //nolint:errcheck // it only reaps
	return err
}

func openProcess(pid int) (*os.File, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	return os.NewFile(uintptr(fd), "process"), nil
}
