//go:build node

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"nri-nvidia-driver/test/node"
)

func awaitInventory(n *node.Node, text string, flags ...string) (result node.Result) {
	n.Helper()
	n.Eventually("status to say "+text, func() bool {
		result = n.Command(node.Binary, append([]string{"status"}, flags...)...)
		return strings.Contains(result.Output, text)
	})
	return result.OK()
}

func TestStatusShowsWhoHoldsEachGPUAndWhatTheyUse(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Command(node.Binary, "status").Fails("no plugin runs")
		n.Kernel.AddMIG(1, 1, 0)
		n.Kernel.AddMIG(1, 2, 0)
		n.Kernel.SteerNVML("trace")
		flags := append([]string{"--usage-metrics", "--shared-gpu-namespace=default"}, node.Listening...)
		n.Plugin = n.StartPlugin(flags...)
		awaitInventory(n, "Ready: driver "+node.Version).Has("CUDA 12.4", "MIG 1g.2gb", "No container holds")

		whole := n.Background(node.Workload(""))
		slice := n.Background(node.Container{Env: []string{"NVIDIA_VISIBLE_DEVICES=" + node.MIGUUID(1, 2, 0)}})
		n.Background(node.Container{})
		n.Plugin.Await("gpus=" + node.MIGUUID(1, 2, 0))
		for _, process := range [][4]int{{0, -1, n.PID(whole), 512}, {0, -1, 1, 100}, {1, 2, n.PID(slice), 64}} {
			n.Kernel.SteerNVML(fmt.Sprint("process ", process[0], process[1], process[2], process[3]))
		}
		// A new daemon learns of them too.
		n.Plugin.Stop(syscall.SIGTERM)
		n.Plugin = n.StartPlugin(flags...)
		var report struct {
			Devices []struct {
				Name            string
				MemoryUsedBytes float64
				Holders         []struct {
					ContainerID     string
					MemoryUsedBytes float64
				}
			}
		}
		n.Must(json.Unmarshal([]byte(awaitInventory(n, `"memoryUsedBytes": 536870912`, "-o", "json").Output), &report))
		want := fmt.Sprintf("[{0 %v []} {0:0 0 []} {0:1 0 [{%s %[1]v}]} {1 %[3]v [{%s %v}]}]", float64(64<<20), slice, float64(612<<20), whole, float64(512<<20))
		if got := fmt.Sprint(report.Devices); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
		n.Command(node.Binary, "status").OK("612 MiB", "50%", "40 C", "70 W")
		n.AwaitMetric(`gpu_utilization_ratio{gpu="1",uuid="` + node.UUID(0) + `"} 0.5`)

		// Scrapes do not each run NVML, and none does while an unload could succeed.
		before := len(n.Kernel.NVMLCallers())
		n.Kernel.SetUsers(0)
		throughout(n, 12*time.Second, "NVML to be left alone", func() bool {
			n.Fetch("/metrics")
			return len(n.Kernel.NVMLCallers()) == before
		})
		n.Remove(whole)
		n.Command(node.Binary, "status").OK().Lacks("612 MiB")
	})
}

func TestFatalErrorTakesOnlyItsDeviceOutOfService(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Kernel.AddMIG(1, 1, 0)
		n.Kernel.AddMIG(1, 2, 0)
		n.Kernel.Log(node.XidLine(node.BusID(1), " GPU-I:02 GPU-CI:00", 48, "pid=7, name=\x1b[2J, An uncorrectable double bit error"))
		n.Kernel.Xid(0, 13)
		n.Plugin = n.StartPlugin()
		named := func(name string) node.Container {
			return node.Validator("true").WithEnv("NVIDIA_VISIBLE_DEVICES=" + name)
		}
		holding := func(gi int) node.Container {
			return node.Container{Script: "true", Devices: []string{"/dev/nvidia1", fmt.Sprint("/dev/nvidia-caps/nvidia-cap", 138+9*gi), fmt.Sprint("/dev/nvidia-caps/nvidia-cap", 139+9*gi)}}
		}
		awaitInventory(n, "SomeGPUsFaulty: MIG instance 2 of GPU 0").Lacks("\x1b")
		n.Run(holding(2)).Fails("Xid 48", "make the instance again")
		n.Run(holding(1)).OK()
		n.Run(named(node.MIGUUID(1, 1, 0))).OK()
		n.Run(node.Workload("cuda-check")).OK()
		n.Command(node.Binary, "doctor").Fails("Xid 48")

		// To stop and start a GPU remaps no memory.
		n.Kernel.SteerNVML("remap 0")
		n.Kernel.Xid(0, 48)
		awaitInventory(n, "GPU 1 at")
		n.Run(node.Workload("true")).Fails("Xid 48", "reset it")
		n.Kernel.Restart(0)
		n.Eventually("NVML's look", func() bool { return strings.Contains(n.Read(node.StateDir+"/nvml.json"), "not been remapped") })
		n.Run(node.Workload("true")).Fails("Xid 48")
		n.Kernel.UnsteerNVML("remap 0")
		n.Kernel.Restart(0)
		n.Kernel.Restart(1)
		awaitInventory(n, "Ready: driver")
		n.Run(node.Workload("cuda-check")).OK()
		n.Run(holding(2)).OK()
	})
}

func TestOlderSwitchesWaitForTheFabricManagersProcess(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Kernel.AddSwitch()
		awaitInventory(n, "FabricNotReady")
		n.Run(node.Workload("true")).Fails("error 802")
		n.Run(node.Validator("nvidia-smi")).OK()
		n.Plugin.Await("gpus=all")
		n.Command(node.Binary, "doctor").Fails("fabric manager")
		n.Link(node.Binary, "/tmp/nv-fabricmanager")
		manager := n.Spawn("/tmp/nv-fabricmanager", "idle")
		awaitInventory(n, "Ready: driver")
		n.Run(node.Workload("cuda-check")).OK()
		manager.Stop(syscall.SIGKILL)
		awaitInventory(n, "FabricNotReady")
	})
}
