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
		n.Plugin = n.Spawn(node.Binary, node.Listening...)
		n.Plugin.Await("Large pods keep us out")
		n.AwaitMetric("kept_out 1")
		n.Command(node.Binary, "doctor").Fails("24 containers", `in namespace "bulky`, "delete those pods", "The next try is within")
		if _, page := n.Fetch("/metrics"); !strings.Contains(page, "large_container_bytes{container_name=") {
			t.Errorf("the metrics name no container:\n%s", page)
		}
		awaitStatus(n, "/healthz", 200)

		// Each new socket gets one try at once. By the last, the wait is longer than this test's patience.
		n.AwaitMetric("synchronize_failures_total 3")
		for failures := 3; failures <= 5; failures++ {
			sample := fmt.Sprint("synchronize_failures_total ", failures)
			n.AwaitMetric(sample)
			throughout(n, 3*time.Second, "we wait", func() bool { _, page := n.Fetch("/metrics"); return strings.Contains(page, sample) })
			n.Containerd.Stop(syscall.SIGKILL)
			n.StartContainerd()
		}
		n.AwaitMetric("synchronize_failures_total 6")
		for _, id := range bulky {
			n.Remove(id)
		}
		n.AwaitMetric("connected 1")
		n.AwaitMetric("kept_out 0")
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
		awaitSmall(n)
	})
}

func awaitSmall(n *node.Node) {
	n.Helper()
	pid := n.Plugin.Process.Pid
	n.Eventually("the plugin to use under 40 MiB", func() bool { return n.Mebibytes(pid, "VmRSS") < 40 })
	n.Logf("it uses %.1f MiB, after a peak of %.1f", n.Mebibytes(pid, "VmRSS"), n.Mebibytes(pid, "VmHWM"))
}

func TestLongListingIsNotKeptInMemory(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true, NRITimeout: time.Minute}, func(n *node.Node) {
		var env []string
		for i := range 3 {
			env = append(env, fmt.Sprint("BULK", i, "=", strings.Repeat("x", 100_000)))
		}
		for i := range 50 {
			bulky := node.Validator("").WithEnv(env...)
			bulky.Namespace = fmt.Sprint("team", i%20)
			n.Background(bulky)
		}
		n.Plugin = n.StartPlugin(node.Listening...)
		n.AwaitMetric("missed_containers 50")
		awaitSmall(n)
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
