//go:build node

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

// wholeOrNothing prints what a container got, and fails if that is part of a driver.
const wholeOrNothing = "if test -e " + mounted + " -o -e /usr/bin/nvidia-smi -o -e /dev/nvidiactl; then nvidia-smi; cuda-check; probe load libGLX_nvidia.so.0; else echo missed; fi"

func TestKillsAtRandomMomentsLoseNothing(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Mknod("/dev/nvidia0", 195, 0, 0o666)
		bare := n.Mounts()
		start := time.Now()
		plugin := n.StartPlugin()
		startUp := time.Since(start)
		published, libraries := len(n.Mounts()), len(n.Glob("/run/nvidia/driver/usr/lib64/lib*"))
		running := n.Background(node.Workload(""))
		plugin.Stop(syscall.SIGKILL)

		random := rand.New(rand.NewPCG(1, 2))
		outcomes := map[string]int{}
		for round := range node.Soak(100) {
			// Most kills are to land in publishing, so most rounds start from nothing.
			if round%4 != 3 {
				n.Command(node.Binary, "cleanup").OK()
				requireMounts(n, bare)
			}
			request, launched := n.Request(node.Workload(wholeOrNothing)), make(chan string, 1)
			killAfter, launchAfter := time.Duration(random.Int64N(int64(startUp*5/4))), time.Duration(random.Int64N(int64(startUp)))
			plugin = n.Spawn(node.Binary)
			time.AfterFunc(launchAfter, func() {
				id, err := n.Launch(request)
				// The plugin connected between the creation and the start.
				if err != nil && strings.Contains(err.Error(), "refuses to start") {
					id = ""
				}
				launched <- id
			})
			time.Sleep(killAfter)
			plugin.Stop(syscall.SIGKILL)

			id := <-launched
			if id == "" {
				// containerd fails a creation whose plugin dies in the middle of the call.
				outcomes["container refused"]++
			} else {
				outcomes[fmt.Sprint("container missed: ", strings.Contains(n.Wait(id).OK().Output, "missed"))]++
				n.Remove(id)
			}
			trees := 0
			for _, dir := range append(generations(n), "/run/nvidia/driver") {
				if found := n.Glob(dir + "/usr/lib64/lib*"); len(found) > 0 {
					trees++
					if len(found) != libraries || slices.ContainsFunc(found, func(file string) bool { return n.Read(file) == "" }) {
						t.Fatalf("round %d left half a tree: %v", round, found)
					}
				}
			}
			specs := n.Glob("/run/cdi/*.json")
			for _, spec := range specs {
				if !json.Valid([]byte(n.Read(spec))) {
					t.Fatalf("round %d left half of %s", round, spec)
				}
			}
			outcomes[fmt.Sprintf("killed with %d trees and %d specs", trees, len(specs))]++
		}
		t.Log(outcomes)
		n.StartPlugin()
		if got := len(n.Mounts()); got != published {
			t.Errorf("%d mounts, want %d", got, published)
		}
		n.Exec(running, "nvidia-smi; cuda-check").OK(gpu0)
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
	})
}

func TestCoreTwoInstancesNeitherInjectTwiceNorRemoveState(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		first, second := n.Spawn(node.Binary, "--release-after=1ms"), n.Spawn(node.Binary, "--release-after=1ms")
		first.Await("connected to the runtime")
		second.Await("connected to the runtime")
		mounts := n.Mounts()
		if found := generations(n); len(found) != 1 || len(slices.Compact(slices.Sorted(slices.Values(mounts)))) != len(mounts) {
			t.Errorf("generations %v and mounts %v", found, mounts)
		}
		id := n.Background(node.Workload(""))
		if hooks := n.Spec(id).Hooks.CreateContainer; len(hooks) != 1 {
			t.Errorf("hooks: %v", hooks)
		}
		first.Stop(syscall.SIGTERM)
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
		awaitCDI(n, "nvidia.com/gpu=all").OK(gpu0)
		requireMounts(n, mounts)
	})
}

func TestStateIsAdoptedRebuiltOrRefused(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		start := func() *node.Process { return n.StartPlugin("--release-after=1ms") }
		start().Stop(syscall.SIGTERM)
		mounts := n.Mounts()
		start().Stop(syscall.SIGTERM)
		requireMounts(n, mounts)

		for name, damage := range map[string]func(){
			"format":   func() { n.Write(node.StateDir+"/format", "\x00garbage") },
			"hook":     func() { n.Write(node.StateDir+"/bin/nri-nvidia-hook", "") },
			"one bind": func() { n.Must(unix.Unmount(generations(n)[0]+"/usr/bin/nvidia-smi", 0)) },
			"bind flags": func() {
				n.Must(unix.Mount("", generations(n)[0]+"/usr/bin/nvidia-smi", "", unix.MS_BIND|unix.MS_REMOUNT, ""))
			},
			"generation":  func() { n.Must(unix.Unmount(generations(n)[0], unix.MNT_DETACH)) },
			"operator's":  func() { n.Must(unix.Unmount("/run/nvidia/driver/usr/bin/nvidia-smi", 0)) },
			"whole mount": func() { n.Must(unix.Unmount(node.StateDir, unix.MNT_DETACH)) },
			"stray entry": func() { n.Write(node.StateDir+"/generations/stray/file", "") },
			"lock":        func() { n.Must(os.Remove(node.StateDir + "/lock")); n.Write(node.StateDir+"/lock/file", "") },
			"directories": func() { n.Must(os.RemoveAll(node.StateDir + "/bin")); n.Write(node.StateDir+"/bin", "") },
		} {
			damage()
			plugin := start()
			n.Eventually("repair of the "+name, func() bool { return len(generations(n)) == 1 && len(n.Mounts()) == len(mounts) })
			n.Run(node.Workload("nvidia-smi; ! touch " + mounted + "/bin/nvidia-smi")).OK(gpu0)
			plugin.Stop(syscall.SIGTERM)
		}

		n.Write(node.StateDir+"/format", "2\n")
		before := treeState(n, node.StateDir) + hostState(n)
		for _, command := range [][]string{{"run"}, {"cleanup"}, {"cdi", "generate"}, {"doctor"}} {
			n.Command(node.Binary, command...).Fails("newer release", "format 2")
		}
		if treeState(n, node.StateDir)+hostState(n) != before {
			t.Error("a newer state directory was changed")
		}
	})
}

func TestDamageWhileRunningIsRepaired(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Must(unix.Unmount(node.StateDir, unix.MNT_DETACH))
		n.Must(os.Remove("/dev/nvidia-uvm"))
		n.Plugin.AwaitCount("serving driver", 2)
		n.Eventually("the node", func() bool { return node.Exists("/dev/nvidia-uvm") })
		n.Run(node.Workload("cuda-check")).OK()
		n.Command(node.Binary, "cleanup").Fails("still running")
	})
}

func TestCoreDroppedForSlownessComesBackAndReports(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Run(node.Workload("true")).OK()
		n.Must(n.Plugin.Process.Signal(syscall.SIGSTOP))
		n.Exec(n.Background(node.Workload("")), noDriver).OK()
		n.Must(n.Plugin.Process.Signal(syscall.SIGCONT))
		n.Plugin.Await("while the plugin was away")
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
	})
}

func TestBrokenNVMLLeavesWholeGPUsServed(t *testing.T) {
	for setting, report := range map[string]string{"hang": "did not answer in time", "crash": "ended without an answer", "nonsense": "contradicts the kernel"} {
		t.Run(setting, func(t *testing.T) {
			flags := slices.Concat(node.Listening, trusting, []string{"--nvml-timeout", "3s"})
			node.Test(t, node.Config{Flags: flags, Prepare: func(n *node.Node) { n.Kernel.SteerNVML(setting) }}, func(n *node.Node) {
				n.Run(node.Workload("nvidia-smi")).OK(gpu0)
				n.Run(asks(gpu1, "nvidia-smi")).OK(gpu1).Lacks(gpu0)
				n.Run(asks("1", "nvidia-smi")).OK(gpu0).Lacks(gpu1)
				n.Plugin.Await(report)
				n.AwaitMetric(`failing{part="nvml"} 1`)
				n.Must(os.Remove(node.NVMLSettings))
				n.AwaitMetric(`failing{part="nvml"} 0`)
			})
		})
	}
}

func TestContainerCreationNeverCallsNVML(t *testing.T) {
	node.Test(t, node.Config{Flags: node.Listening}, func(n *node.Node) {
		awaitNVML(n)
		n.Kernel.SteerNVML("trace")
		for range 5 {
			n.Run(node.Workload("nvidia-smi")).OK(gpu0)
		}
		if n.Plugin.Stop(syscall.SIGTERM); len(n.Kernel.NVMLCallers()) > 0 {
			t.Error("NVML was initialised on the host")
		}
		if n.Command(node.Binary, "cdi", "generate").OK(); len(n.Kernel.NVMLCallers()) != 1 {
			t.Error("the trace does not work")
		}
	})
}

func TestUnwritableCDIDirectoryIsReportedAndInjectionGoesOn(t *testing.T) {
	for cause, prepare := range map[string]func(*node.Node){
		"read-only file system": func(n *node.Node) { n.Mount("/run/cdi", unix.MS_RDONLY, "") },
		"no space left": func(n *node.Node) {
			n.Mount("/run/cdi", 0, "size=4k")
			n.Write("/run/cdi/filler", "x")
		},
	} {
		t.Run(cause, func(t *testing.T) {
			node.Test(t, node.Config{Flags: node.Listening, Prepare: prepare}, func(n *node.Node) {
				n.Run(node.Workload("nvidia-smi")).OK(gpu0)
				n.Plugin.Await(cause)
				n.AwaitMetric(`failing{part="cdi"} 1`)
				n.Command(node.Binary, "doctor").OK("there is no spec of kind nvidia.com/gpu")
				n.Must(unix.Mount("", "/run/cdi", "", unix.MS_REMOUNT, "size=1m"))
				n.AwaitMetric(`failing{part="cdi"} 0`)
			})
		})
	}
}
