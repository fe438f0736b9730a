//go:build node

package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/node"
)

// hostState is what a command that changes nothing must leave alone.
func hostState(n *node.Node) string {
	return strings.Join(n.Mounts(), "\n") + treeState(n, "/dev") + treeState(n, "/etc") + strings.Join(n.Glob("/run/n*", "/run/cdi", "/run/cdi/*"), "\n")
}

func TestDiscoverPrintsATableOrJSON(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Command(node.Binary, "discover").OK("Driver "+node.Version+" (CUDA 12.4)", gpu0, "/usr/local/bin/nvidia-smi", "/usr/local/lib/libcuda.so."+node.Version)
		var driver discover.Driver
		n.Must(json.Unmarshal([]byte(n.Command(node.Binary, "discover", "--output", "json").OK().Output), &driver))
		if driver.Version != node.Version || len(driver.GPUs) != 2 || driver.GPUs[0].UUID != gpu1 || driver.GPUs[0].Node.Minor != 1 {
			t.Errorf("%+v", driver)
		}
	})
}

func TestGeneratedSpecsWorkWithNoDaemon(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Command(node.Binary, "cdi", "generate", "-o", "yaml", "--management").OK("kind: management.nvidia.com/gpu", "cdiVersion: 0.3.0")
		printed := n.Command(node.Binary, "cdi", "generate", "-o", "json").OK(`"cdiVersion": "0.5.0"`).Output
		if node.Exists("/run/cdi/nri-nvidia-driver.json") {
			t.Fatal("printing a spec also wrote it")
		}
		n.Write("/run/cdi/mine.json", printed)
		awaitCDI(n, "nvidia.com/gpu=1").OK(gpu0)
		n.Must(os.Remove("/run/cdi/mine.json"))
		n.Command(node.Binary, "cdi", "generate").OK("/var/run/cdi/nri-nvidia-driver.json")
		awaitCDI(n, "management.nvidia.com/gpu=all").OK(gpu0, gpu1)
	})
}

const otherSpec = `cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices: [{name: all, containerEdits: {deviceNodes: [{path: /dev/nvidia-uvm, type: c, major: 510}]}}]
`

func TestOurSpecYieldsToAnotherAndComesBack(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		for _, theirs := range []string{"/run/cdi/nvidia.yaml", "/etc/cdi/nvidia.yaml"} {
			n.Change(func() { n.Write(theirs, otherSpec) })
			n.Eventually("our spec to go", func() bool { return !node.Exists(ourSpec) })
			awaitCDI(n, "management.nvidia.com/gpu=all").OK(gpu0)
			// Its stale UVM number does not reach containers that we serve.
			n.Run(node.Workload("cuda-check")).OK()
			n.Command(node.Binary, "doctor").OK("nvidia.yaml\" defines nvidia.com/gpu")
			n.Change(func() { n.Must(os.Remove(theirs)) })
			n.Eventually("our spec to return", func() bool { return node.Exists(ourSpec) })
		}
	})
}

func TestDoctorPassesAHealthyNodeAndChangesNothing(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		before := hostState(n)
		n.Command(node.Binary, "doctor").OK("is not running", "missing or stale")
		if after := hostState(n); after != before {
			t.Errorf("doctor changed the host from\n%s\nto\n%s", before, after)
		}
		n.Kernel.LoadGraphics()
		n.StartPlugin()
		n.Command(node.Binary, "doctor").OK("nvml", "nri", "operator-root").Lacks("WARN", "FAIL")
		n.Command(node.Binary, "doctor", "-o", "json").OK(`"healthy": true`)
		n.Mount("/sys/fs", 0, "")
		n.Write("/sys/fs/selinux/enforce", "1")
		n.Command(node.Binary, "doctor").Fails("SELinux is enforcing", "use our system extension", "enforcing=1")
	})
}

// haveShell keeps Talos's layout, under the name of a system on which doctor may suggest commands.
func haveShell(n *node.Node) { n.Change(func() { n.Write("/etc/os-release", "ID=debian\n") }) }

func TestDoctorGivesTheTalosPatchForNRI(t *testing.T) {
	node.Test(t, node.Config{NRIOff: true}, func(n *node.Node) {
		result := n.Command(node.Binary, "doctor").Fails("talosctl patch machineconfig --patch @talos-nri.yaml")
		if result.Code != 1 {
			t.Errorf("exit code %d", result.Code)
		}
		if result = n.Command(node.Binary, "doctor", "--state-dir", "relative").Fails("--state-dir", "absolute"); result.Code != 2 {
			t.Errorf("exit code %d for a bad flag", result.Code)
		}
	})
}

func TestDoctorWaitsForTheDriver(t *testing.T) {
	node.Test(t, node.Config{NoDriver: true, NoPlugin: true}, func(n *node.Node) {
		doctor := n.Spawn(node.Binary, "doctor", "--wait")
		doctor.Await("module is not loaded")
		n.Kernel.Load(node.Version)
		doctor.Await("there is no libnvidia-ml")
		node.COS.Install(n, node.Version)
		n.Must(doctor.Wait())
	})
}

func TestPodWithoutPropagationIsToldWhy(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		pod := node.Container{Privileged: true, Mounts: map[string]string{"/host": "/"}, Command: []string{"/host" + node.Binary, "doctor", "--host-root", "/host"}}
		n.Run(pod).OK("the plugin is not to run from here")
		haveShell(n)
		n.Run(pod).Fails("do not reach the host", "Bidirectional")
	})
}

func TestCleanupRemovesOursAndOnlyThat(t *testing.T) {
	theirs := func(n *node.Node) {
		n.Mknod("/dev/nvidia0", 195, 0, 0o666)
		n.Link("../nvidia0", "/dev/char/195:0")
		n.Write("/run/cdi/other.json", "{}")
	}
	node.Test(t, node.Config{NoPlugin: true, Prepare: theirs}, func(n *node.Node) {
		state := func() string {
			return strings.Join(append(n.Mounts(), n.Glob("/dev/*", "/dev/*/*", "/run/n*", "/run/cdi/*")...), "\n")
		}
		before := state()
		plugin := n.StartPlugin()
		running := n.Background(node.Workload(""))
		n.Command(node.Binary, "cleanup").Fails("still running")
		plugin.Stop(syscall.SIGTERM)
		n.Command(node.Binary, "cleanup").OK("removed /dev/nvidiactl", "removed /run/nvidia/driver").Lacks("/dev/nvidia0")
		if after := state(); after != before {
			t.Errorf("the node went from\n%s\nto\n%s", before, after)
		}
		n.Exec(running, "nvidia-smi").OK(gpu0)
		n.Command(node.Binary, "cleanup", "-o", "json").OK(`"removed": []`)
	})
}

func TestCleanupFindsWhatOtherSettingsPublished(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		bare := n.Mounts()
		n.Command(node.Binary, "cdi", "generate", "--state-dir", "/run/state", "--cdi-dir", "/run/specs").OK()
		published := hostState(n)
		if n.Command(node.Binary, "cleanup").Fails(`--state-dir "/run/state"`); hostState(n) != published {
			t.Error("a cleanup that was refused changed the node")
		}
		n.Command(node.Binary, "cleanup", "--state-dir", "/run/state").OK("removed /run/specs/nri-nvidia-driver.json", "removed /run/specs\n")
		requireMounts(n, bare)
	})
}

func TestStateDirectoryWithOtherFilesIsRefused(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Write("/var/lib/mine/notes", "keep")
		for _, dir := range []string{"/var/lib/mine", "/run"} {
			before := hostState(n)
			n.Command(node.Binary, "cdi", "generate", "--state-dir", dir).Fails("not ours", "empty directory")
			n.Command(node.Binary, "cleanup", "--state-dir", dir).OK("nothing of ours")
			if hostState(n) != before || n.Read("/var/lib/mine/notes") != "keep" {
				t.Errorf("%s was changed", dir)
			}
		}
	})
}

func TestHealthReadinessAndMetrics(t *testing.T) {
	node.Test(t, node.Config{NoDriver: true, Flags: node.Listening}, func(n *node.Node) {
		awaitStatus(n, "/readyz", http.StatusOK)
		n.Kernel.Load(node.Version)
		awaitStatus(n, "/readyz", http.StatusServiceUnavailable)
		awaitStatus(n, "/healthz", http.StatusOK)
		n.AwaitMetric(`failing{part="driver"} 1`)
		node.Talos113.Install(n, node.Version)
		awaitStatus(n, "/readyz", http.StatusOK)

		n.Run(node.Workload("true")).OK()
		for _, sample := range []string{`driver_info{version="` + node.Version + `"} 1`, "connected 1", `gpus{state="healthy"} 2`,
			`decisions_total{outcome="served",reason="device-node"} 1`, "handler_duration_seconds_count 1", `failing{part="driver"} 0`} {
			n.AwaitMetric(sample)
		}
		n.Containerd.Stop(syscall.SIGTERM)
		awaitStatus(n, "/readyz", http.StatusServiceUnavailable)
		n.AwaitMetric("connected 0")
	})
}
