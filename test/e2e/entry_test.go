//go:build node

package e2e

import (
	"fmt"
	"os/exec"
	"path"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

// Both rest on how Go's runtime starts, which a new toolchain may change.
func TestHookStartsWithoutTheMountTableAndAsABatchJob(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		hook := exec.Command(node.Repo+"/bin/nri-nvidia-hook", "install", "--container-spec", "-")
		hook.Env = n.Spec(n.Background(node.Workload(""))).Hooks.CreateContainer[0].Env
		state, err := hook.StdinPipe()
		n.Must(err)
		n.Must(hook.Start())
		defer func() { _, _ = state.Close(), hook.Wait() }()
		proc := fmt.Sprint("/proc/", hook.Process.Pid)

		var limit unix.Rlimit
		n.Eventually("the hook to raise its limit of open files", func() bool {
			// It has threads once the runtime is past its search.
			return len(n.Glob(proc+"/task/*")) > 1 &&
				unix.Prlimit(hook.Process.Pid, unix.RLIMIT_NOFILE, nil, &limit) == nil && limit.Cur >= limit.Max-1
		})
		var read int
		_, err = fmt.Sscanf(n.Read(proc+"/io"), "rchar: %d", &read)
		n.Must(err)
		// The kernel's own reading of the ELF headers counts too.
		if read > 1024 {
			t.Errorf("it has read %d bytes before its input", read)
		}
		for _, thread := range n.Glob(proc + "/task/*") {
			const policyField = 40
			if policy := strings.Fields(n.Read(thread + "/stat"))[policyField]; policy != strconv.Itoa(unix.SCHED_BATCH) {
				t.Errorf("thread %s has scheduling policy %s", path.Base(thread), policy)
			}
		}
	})
}

// A spec of NVIDIA's may leave the hook the container's variables. This one starts a collection, which opens a poller.
func TestHookStartsUnderAnInheritedMemoryLimit(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		for range 50 {
			for _, env := range [][]string{{"GOMEMLIMIT=1024"}, {"GOMAXPROCS=2", "GOMEMLIMIT=1024"}, {}} {
				hook := exec.Command(node.Repo+"/bin/nri-nvidia-hook", "noop")
				hook.Env = env
				n.Finish(hook).OK()
			}
		}
	})
}
