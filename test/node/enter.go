// Package node is a simulated Kubernetes node for the tests, the demo and the
// benchmark. containerd, runc and the loader are real; the NVIDIA driver is not.
//
// The calling program runs itself again inside new mount, PID, network and
// cgroup namespaces, with a read-only root of its own. There it uses ordinary
// paths and commands, and when it ends the kernel takes everything away.
//
// test/sim has nvidia-smi, NVML and libcuda, and the driver's procfs entries and /dev/kmsg are plain files.
// Opening a device node gives ENXIO if the container was granted it, and EPERM if not. Where package vm
// shows the real driver to differ, correct the simulation.
//
// A test's file needs the build tag node, and only Node.Logf reaches its log.
package node

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"nri-nvidia-driver/test/isolate"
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
		t.Cleanup(func() { n.LogIfFailed(t) })
		body(n)
		return
	}
	Need(t, config.Needs...)
	t.Parallel()
	Rerun(t, func(args []string) (string, error) {
		var output strings.Builder
		placement := isolate.AtTheTop
		if config.CgroupV2 {
			placement = isolate.OnlyUnified
		}
		err := enter(&output, &output, placement, args...)
		return output.String(), err
	})
}

// Need skips a test that lacks some directories of .tools. In CI it fails it.
func Need(t *testing.T, tools ...string) {
	t.Helper()
	for _, tool := range tools {
		if _, err := os.Stat(filepath.Join(FindRepo(), ".tools", tool, "done")); err != nil && os.Getenv("CI") == "" {
			t.Skipf(".tools/%s is missing; make test-all sets it up", tool)
		} else if err != nil {
			t.Fatal(err)
		}
	}
}

// Rerun has run start this program elsewhere for just this test, and takes over its result and log.
func Rerun(t *testing.T, run func(args []string) (output string, err error)) {
	t.Helper()
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	output, err := run([]string{"-test.v", "-test.timeout=55m", "-test.run=" + only})
	if err != nil || !strings.Contains(output, "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, output)
	}
	for line := range strings.Lines(output) {
		// A message's further lines are indented more deeply.
		if strings.Contains(line, ".go:") || strings.HasPrefix(line, "        ") {
			fmt.Fprint(t.Output(), strings.TrimPrefix(line, "    "))
		}
	}
}

// Enter runs this program again, inside a new node, and removes all traces of it.
func Enter(stdout, stderr io.Writer, args ...string) error {
	return enter(stdout, stderr, isolate.AtTheTop, args...)
}

func enter(stdout, stderr io.Writer, placement isolate.Placement, args ...string) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("a simulated node needs root")
	}
	// Overlay mounts need a real disk under them, which /tmp may not be.
	disk, err := os.MkdirTemp("/var/tmp", "nri-nvidia-node-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(disk)) }()
	return isolate.Run(stdout, stderr, placement, []string{stageVariable + "=init", repoVariable + "=" + FindRepo(), diskVariable + "=" + disk}, args...)
}

// FindRepo returns the repository's path outside a node.
func FindRepo() string {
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
