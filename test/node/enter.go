// Package node is a simulated Kubernetes node for the tests, the demo and the
// benchmark. containerd, runc and the loader are real; the NVIDIA driver is not.
//
// The calling program runs itself again inside new mount, PID, network and
// cgroup namespaces, with a read-only root of its own. There it uses ordinary
// paths and commands, and when it ends the kernel takes everything away.
package node

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// Repo is where the node sees the repository.
const Repo = "/repo"

const (
	stageVariable = "TEST_NODE_STAGE"
	repoVariable  = "TEST_NODE_REPO"
	diskVariable  = "TEST_NODE_DISK"
)

// Inside reports whether this process runs in a node.
func Inside() bool { return os.Getenv(stageVariable) == "inside" }

// Test runs body on a node of its own. Call it once in a test or subtest.
func Test(t *testing.T, config Config, body func(n *Node)) {
	t.Helper()
	if Inside() {
		n := Start(t, config)
		defer func() {
			if t.Failed() {
				n.dumpLogs()
			}
		}()
		body(n)
		return
	}
	for _, tool := range config.Needs {
		if _, err := os.Stat(filepath.Join(findRepo(), ".tools", tool, "done")); err != nil && os.Getenv("CI") == "" {
			t.Skipf(".tools/%s is missing; make test sets it up", tool)
		} else if err != nil {
			t.Fatal(err)
		}
	}
	t.Parallel()
	var output strings.Builder
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	err := Enter(&output, &output, "-test.v", "-test.timeout=40m", "-test.run="+only)
	if err != nil || !strings.Contains(output.String(), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, &output)
	}
	for line := range strings.Lines(output.String()) {
		if strings.Contains(line, ".go:") {
			t.Log(strings.TrimSpace(line))
		}
	}
}

// Enter runs this program again, inside a new node, and removes all traces of it.
func Enter(stdout, stderr io.Writer, args ...string) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("a simulated node needs root")
	}
	// Overlay mounts need a real disk under them, which /tmp may not be.
	disk, err := os.MkdirTemp("/var/tmp", "nri-nvidia-node-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, removeCgroups(filepath.Base(disk)), os.RemoveAll(disk)) }()

	// An interrupt ends the node, and leaves us to clean up.
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(interrupted)
	first := exec.Command("/proc/self/exe", args...)
	first.Env = append(os.Environ(), stageVariable+"=init", repoVariable+"="+findRepo(), diskVariable+"="+disk)
	first.Stdout, first.Stderr = stdout, stderr
	first.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Pdeathsig:  syscall.SIGKILL,
	}
	if err := first.Start(); err != nil {
		return fmt.Errorf("cannot make the node's namespaces: %w", err)
	}
	ended := make(chan error, 1)
	go func() { ended <- first.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-interrupted:
		return errors.Join(errors.New("interrupted"), first.Process.Kill(), <-ended)
	}
}

func findRepo() string {
	dir, _ := os.Getwd()
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack/tools.mk")); err == nil {
			break
		}
	}
	return dir
}

// Main is Test for a program. It returns only outside the node, once body has
// succeeded inside.
func Main(body func(Reporter)) {
	log.SetFlags(0)
	if Inside() {
		body(console{})
		os.Exit(0)
	}
	if err := Enter(os.Stdout, os.Stderr, os.Args[1:]...); err != nil {
		log.Fatal(err)
	}
}

type console struct{}

func (console) Helper()                           {}
func (console) Logf(format string, args ...any)   { log.Printf(format, args...) }
func (console) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }
