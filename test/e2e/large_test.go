//go:build node

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"nri-nvidia-driver/test/node"
)

func TestLargePodsThatKeepUsOutAreNamed(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		bulky := n.StartBulky(12, 24)
		failures := func() int { return strings.Count(n.Containerd.Log(), "failed to synchronize plugin") }
		n.Plugin = n.Spawn(node.Binary, node.Listening...)
		n.Plugin.Await("Large pods keep us out")
		n.AwaitMetric("kept_out 1")
		n.Command(node.Binary, "doctor").Fails("24 containers", `in namespace "bulky`, "delete those pods", "The next try is within")
		if _, page := n.Fetch("/metrics"); !strings.Contains(page, "large_container_bytes{container_name=") {
			t.Errorf("the metrics name no container:\n%s", page)
		}
		awaitStatus(n, "/healthz", 200)

		// The waits are 1, 4, 16 and 64 seconds.
		n.Eventually("the fourth failure", func() bool { return failures() == 4 })
		throughout(n, 5*time.Second, "we wait", func() bool { return failures() == 4 })
		n.Containerd.Stop(syscall.SIGKILL)
		n.StartContainerd()
		n.Eventually("a try at the new socket", func() bool { return failures() == 1 })

		// The wait is now longer than this test's patience.
		for _, id := range bulky {
			n.Remove(id)
		}
		n.AwaitMetric("connected 1")
		n.AwaitMetric("kept_out 0")
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
		requireSmall(t, n)
	})
}

func requireSmall(t *testing.T, n *node.Node) {
	peak := n.Mebibytes(n.Plugin.Process.Pid, "VmHWM")
	if t.Logf("the plugin's memory peaked at %.1f MiB", peak); peak >= 40 {
		t.Error("that is over 40 MiB")
	}
}

func TestLongListingIsNotKeptInMemory(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		var env []string
		for i := range 3 {
			env = append(env, fmt.Sprint("BULK", i, "=", strings.Repeat("x", 100_000)))
		}
		for range 50 {
			n.Background(node.Validator("").WithEnv(env...))
		}
		n.Plugin = n.StartPlugin(node.Listening...)
		n.AwaitMetric("missed_containers 50")
		requireSmall(t, n)
	})
}

func TestListingThatCrashesContainerdIsNotRepeated(t *testing.T) {
	for name, start := range map[string]func(n *node.Node){
		"as a pod": func(n *node.Node) {
			n.Spawn(node.Binary, node.Listening...)
			n.Eventually("containerd to crash", n.Containerd.Ended)
		},
		"started by containerd": func(n *node.Node) {
			launched.Prepare(n)
			n.Containerd.Stop(syscall.SIGTERM)
			if n.TryContainerd() {
				n.Fatalf("containerd has survived")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
				bulky := n.StartBulky(3, 6)
				start(n)
				n.Containerd.Await("slice bounds out of range")
				n.StartContainerd()
				n.Eventually("doctor to name the pods", func() bool {
					return strings.Contains(n.Command(node.Binary, "doctor").Output, "Large pods keep us out")
				})
				throughout(n, 8*time.Second, "containerd runs", func() bool { return !n.Containerd.Ended() })
				for _, id := range bulky {
					n.Remove(id)
				}
				n.AwaitMetric("connected 1")
				n.Run(node.Workload("nvidia-smi")).OK(gpu0)
			})
		})
	}
}
