package node

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Process is a program that runs on the node in the background.
type Process struct {
	*exec.Cmd
	node    *Node
	logFile string
}

// Spawn starts a program. It ends with the node, if not before.
func (n *Node) Spawn(program string, args ...string) *Process {
	n.Helper()
	p := &Process{Cmd: exec.Command(program, args...), node: n, logFile: filepath.Join(os.TempDir(), n.name(filepath.Base(program)+".log"))}
	log, err := os.Create(p.logFile)
	n.Must(err)
	defer log.Close()
	p.Stdout, p.Stderr = log, log
	n.Must(p.Start())
	n.processes = append(n.processes, p)
	return p
}

// Log returns all that the program has printed.
func (p *Process) Log() string { return p.node.Read(p.logFile) }

// Await waits until the program has printed some text.
func (p *Process) Await(text string) { p.node.Helper(); p.AwaitCount(text, 1) }

// AwaitCount waits until it has done so a number of times.
func (p *Process) AwaitCount(text string, count int) {
	p.node.Helper()
	p.node.Eventually(fmt.Sprintf("%q from %s", text, p.Path), func() bool {
		ended, log := p.Ended(), p.Log()
		if ended && strings.Count(log, text) < count {
			p.node.Fatalf("%s ended without printing %q:\n%s", p.Path, text, log)
		}
		return strings.Count(log, text) >= count
	})
}

// Ended leaves the exit code for Wait.
func (p *Process) Ended() bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, p.Process.Pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return errors.Is(err, unix.ECHILD) || info.Signo != 0
}

// Stop sends a signal and returns the exit code.
func (p *Process) Stop(signal syscall.Signal) int {
	p.node.Must(p.Process.Signal(signal))
	_ = p.Wait()
	return p.ProcessState.ExitCode()
}

// Command runs a program on the node to its end.
func (n *Node) Command(program string, args ...string) Result {
	n.Helper()
	return n.Finish(exec.Command(program, args...))
}

// Finish is Command for one that needs more than arguments.
func (n *Node) Finish(command *exec.Cmd) Result {
	n.Helper()
	output, err := command.CombinedOutput()
	if command.ProcessState == nil {
		n.Must(err)
	}
	return Result{node: n, Output: string(output), Code: command.ProcessState.ExitCode()}
}

// Result is the end of a command or container.
type Result struct {
	node   *Node
	Output string
	// Code is -1 if a container could not be created or started, and Output is then the error.
	Code int
}

// OK requires success, and each of the texts in the output.
func (r Result) OK(texts ...string) Result {
	r.node.Helper()
	if r.Code != 0 {
		r.node.Fatalf("exit code %d:\n%s", r.Code, r.Output)
	}
	return r.Has(texts...)
}

// Fails requires failure, and each of the texts in the output.
func (r Result) Fails(texts ...string) Result {
	r.node.Helper()
	if r.Code == 0 {
		r.node.Fatalf("succeeded, and should have failed with %q:\n%s", texts, r.Output)
	}
	return r.Has(texts...)
}

// Has requires each of the texts in the output.
func (r Result) Has(texts ...string) Result { r.node.Helper(); return r.expect(true, texts) }

// Lacks requires none of the texts in the output.
func (r Result) Lacks(texts ...string) Result { r.node.Helper(); return r.expect(false, texts) }

func (r Result) expect(wanted bool, texts []string) Result {
	r.node.Helper()
	for _, text := range texts {
		if strings.Contains(r.Output, text) != wanted {
			r.node.Fatalf("output contains %q: got %t, want %t:\n%s", text, !wanted, wanted, r.Output)
		}
	}
	return r
}
