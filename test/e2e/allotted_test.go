//go:build node

package e2e

// Containers as the kubelet asks for them once our device plugin has allotted a GPU. Package cluster has the kubelet itself.

import (
	"strings"
	"syscall"
	"testing"

	"nri-nvidia-driver/test/node"
)

const allottedSpec = "/run/cdi/nri-nvidia-driver-allotted.json"

func allotted(n *node.Node, script string) node.Container {
	c := node.Container{Script: "true", CDIDevices: []string{"nri-nvidia-driver/gpu=" + gpu0}, Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}}
	n.RunOnceResolved(c).OK()
	c.Script = script
	return c
}

func TestCoreAllottedContainerNeedsUsOnlyForClassesAndRequirements(t *testing.T) {
	prepare := func(n *node.Node) { n.Mknod("/dev/gdrdrv", node.SpareMajor, 0, 0o666) }
	node.Test(t, node.Config{Flags: []string{"--device-plugin", "--allow-device-class=gdrcopy"}, Prepare: prepare}, func(n *node.Node) {
		n.Plugin.Await("NVML has answered")
		workload := allotted(n, "nvidia-smi; cuda-check; echo $NVIDIA_VISIBLE_DEVICES; probe open /dev/gdrdrv")
		withClass, tooNew := workload.WithEnv("NVIDIA_GDRCOPY=enabled"), workload.WithEnv("NVIDIA_REQUIRE_CUDA=cuda>=99.0")
		n.Run(workload).OK(gpu0, "CUDA works on 1 GPUs", "void", "gdrdrv absent").Lacks(gpu1)
		n.Plugin.Await("reason=device-plugin")
		n.Run(withClass).OK("gdrdrv granted")
		privileged := workload.WithEnv("NVIDIA_REQUIRE_ARCH=arch>=9.0")
		privileged.Privileged = true
		n.Run(privileged).OK(gpu1)
		n.Plugin.Await(`arch \"8.0\"`)
		n.Run(tooNew).Fails("requires")
		n.Command(node.Binary, "doctor").OK("no kubelet listens")

		n.Plugin.Stop(syscall.SIGTERM)
		n.Run(tooNew).OK(gpu0)
		withClass.Script = ""
		n.Background(withClass)
		// Its spec is kept for such pods also once the device plugin is off.
		n.Plugin = n.StartPlugin("--allow-device-class=gdrcopy")
		n.Plugin.Await("not all of its device classes")
		n.Command(node.Binary, "doctor").OK("no running container lacks its driver")
		n.Kernel.SetUVM(0)
		n.Eventually("the spec to go", func() bool { return !node.Exists(allottedSpec) })
		n.Eventually("the runtime to notice", func() bool { return strings.Contains(n.Run(workload).Output, "unresolvable") })
		n.Kernel.SetUVM(490)
		n.RunOnceResolved(workload).OK("CUDA works on 1 GPUs")
	})
}

func TestDevicePluginOffersNothingWhereCDIIsOff(t *testing.T) {
	node.Test(t, node.Config{CDIOff: true, Flags: append([]string{"--device-plugin"}, node.Listening...)}, func(n *node.Node) {
		n.AwaitMetric(`failing{part="device-plugin"} 1`)
		n.Command(node.Binary, "doctor").Fails("the runtime has CDI off", "enable_cdi = true")
		if code, why := n.Fetch("/readyz"); code == 200 || !strings.Contains(why, "CDI off") {
			t.Errorf("/readyz: %d %s", code, why)
		}
		// A pod from before it was turned off.
		n.Run(node.Container{Script: "true", CDIDevices: []string{"nri-nvidia-driver/gpu=" + gpu0}}).Fails("has ignored the CDI device")

		// k3s brings its own runtime, and starts its kubelet before that has any container.
		n.StartSecondContainerd(false)
		n.AwaitMetric(`failing{part="device-plugin"} 0`)
	})
}

func TestDevicePluginLoadsTheModulesThatNoPodCouldAskFor(t *testing.T) {
	node.Test(t, node.Config{Host: node.Flatcar, Prepare: withoutUVM, NoPlugin: true}, func(n *node.Node) {
		modprobe := n.InstallModprobe("/sbin/modprobe")
		n.StartPlugin("--device-plugin")
		modprobe.Answer("modprobe nvidia_uvm", func() string { n.Kernel.SetUVM(480); return "" })
		n.Run(allotted(n, "cuda-check")).OK("CUDA works on 1 GPUs")
	})
}
