//go:build node

package cluster

import (
	"fmt"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

const byNVIDIA = "NVIDIA's or HAMi's device plugin hands out this node's GPUs"

func TestClusterMovesFromNVIDIAsPluginToOursAndBack(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.Install()
		c.startDevicePlugin("envvar")
		theirs := c.hold(holder("theirs", 1))
		c.change(allotting)
		c.AwaitPlugin()
		c.doctor().OK(byNVIDIA)

		c.Kubectl("delete", "pod", "device-plugin").OK()
		c.awaitDoctor("from us: 2 healthy")
		if ours := c.hold(holder("ours", 1)); ours == theirs || ours == "none" {
			t.Fatalf("one pod has %s and the other %s", theirs, ours)
		}
		c.restarts("theirs")

		// NVIDIA's registers while we are the device plugin, and must be left as the kubelet's.
		c.startDevicePlugin("envvar")
		c.awaitDoctor(byNVIDIA)
		c.change("--set=devicePlugin.enabled=false")
		c.AwaitPlugin()
		c.Kubectl("delete", "pod", "theirs").OK()
		if again := c.hold(holder("theirs-again", 1)); again != theirs {
			t.Errorf("it has %s, and not the free GPU", again)
		}
		// Our spec still follows the driver.
		c.Kernel.SetUVM(490)
		c.Eventually("the new major", func() bool {
			return strings.Contains(c.Read("/run/cdi/nri-nvidia-driver-allotted.json"), `"major":490`)
		})
		c.restarts("ours")
	})
}

func TestDRADriverThatComesLaterGetsNoGPUOfOurPods(t *testing.T) {
	config := node.Config{Host: node.Flatcar, Prepare: runDaemons, KernelInContainers: true, Needs: []string{"dra-driver", "toolkit"}}
	test(t, config, func(c cluster) {
		c.Install(allotting)
		c.AwaitResource("gpu", 2)
		c.hold(holder("ours", 2))
		c.installDRADriver()
		c.awaitResourceSlices()
		c.AwaitResource("gpu", 0)
		const byDRA = "the DRA driver gpu.nvidia.com hands out"
		c.doctor().OK(byDRA)

		c.Apply(fmt.Sprintf(claimingPod, "/var/run"))
		c.awaitWaiting("claimant", "is in use by a pod that has it from another allocator")

		// Its claim outlasts it.
		c.Kubectl("delete", inDRA, "daemonsets", "--all", "--cascade=foreground").OK()
		c.Kubectl("rollout", "restart", namespace, "daemonset/nri-nvidia-driver").OK()
		c.AwaitPlugin()
		c.doctor().OK(byDRA)
		c.Kubectl("delete", "pod", "ours").OK()
		c.Await("CUDA works on 1 GPUs", "logs", "claimant")
	})
}
