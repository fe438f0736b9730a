//go:build node

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

const (
	allotting  = "--set=devicePlugin.enabled=true"
	checkpoint = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
)

// holder notes at each start which devices it has, and runs until it is told to restart.
func holder(name string, gpus int) pod {
	return pod{name: name, gpus: gpus, policy: "Always", hostPaths: map[string]string{startsDir: startsDir}, script: fmt.Sprintf(`cd %s
echo $( (cuda-check >/dev/null && nvidia-smi) | sed -n 's/.*UUID: \(.*\))/\1/p' | grep . || echo none) | sed 's, ,+,g' >>%s
until rm %[2]s.restart 2>/dev/null; do sleep 0.2; done`, startsDir, name)}
}

// hold starts such a pod, and returns its devices.
func (c cluster) hold(p pod) string {
	c.Helper()
	c.start(p)
	c.Eventually(p.name+" to start", func() bool { return starts(p.name) != "" })
	return starts(p.name)
}

func (c cluster) endContainer(name string) { c.Write(startsDir+"/"+name+".restart", "") }

// restarts requires that a holder's container comes back with what it had.
func (c cluster) restarts(name string) {
	c.Helper()
	before := starts(name)
	c.endContainer(name)
	c.awaitStarts(name, before+" "+strings.Fields(before)[0])
}

func (c cluster) awaitWaiting(name, why string) {
	c.Helper()
	c.Await(why, "get", "pod", name, "--output=jsonpath={.status.containerStatuses[0].state.waiting.message}{.status.conditions[*].message}")
}

func (c cluster) change(flags ...string) {
	c.Helper()
	c.Helm(append([]string{"upgrade", "nri-nvidia-driver", chart, "--reuse-values"}, flags...)...).OK()
}

func (c cluster) awaitDoctor(text string) (report node.Result) {
	c.Helper()
	c.Eventually("doctor to say "+text, func() bool { report = c.doctor(); return strings.Contains(report.Output, text) })
	return report
}

func TestOneInstallHandsOutGPUsAndFailsClosedWithNRIOff(t *testing.T) {
	test(t, node.Config{NRIOff: true}, func(c cluster) {
		c.loadCUDAImage()
		c.InstallSteered()
		c.AwaitResource("gpu", 2)
		c.doctor().OK("nvidia.com/gpu from us: 2 healthy").Lacks("WARN")
		first, second := holder("first", 1), holder("second", 1)
		first.image = cudaImage
		if got := []string{c.hold(first), c.hold(second)}; !slices.Equal(slices.Sorted(slices.Values(got)), []string{gpu0, gpu1}) {
			t.Fatalf("they have %q", got)
		}
		c.start(holder("third", 1))
		c.awaitWaiting("third", "Insufficient nvidia.com/gpu")

		// While the driver is away a container waits, and one bad GPU then takes no other with it.
		had := starts("first")
		c.Kernel.Unload()
		c.AwaitResource("gpu", 0)
		c.endContainer("first")
		c.awaitWaiting("first", "unresolvable CDI devices")
		c.Kernel.SteerNVML(fmt.Sprint("lost ", map[string]int{gpu0: 1, gpu1: 0}[had]))
		c.Kernel.UVMMajor = 0
		c.Kernel.Load(node.Version)
		c.awaitDoctor("so no GPU is offered").Has("nvidia_uvm")
		c.Kernel.SetUVM(490)
		c.AwaitResource("gpu", 1)
		c.awaitStarts("first", had+" "+had)

		c.Kubectl("delete", "pod", "second").OK()
		c.Write(node.NVMLSettings, "")
		c.AwaitResource("gpu", 2)
		c.awaitStarts("third", starts("second"))

		c.Helm("uninstall", "nri-nvidia-driver", "--wait").OK()
		c.AwaitResource("gpu", 0)
		c.restarts("third")
		if left := c.Glob("/var/lib/kubelet/device-plugins/nri*"); left != nil {
			t.Errorf("%q is left", left)
		}
	})
}

// runGPUPodsUntil has the kubelet admit GPU pods all the time, until a condition holds.
func (c cluster) runGPUPodsUntil(what string, holds func() bool) {
	c.Helper()
	// It is admission that a gap fails. These never get further, so many more fit in a second than could run.
	const admitted = `---
{apiVersion: v1, kind: Pod, metadata: {generateName: admitted-, labels: {test: admitted}}, spec: {nodeName: node, terminationGracePeriodSeconds: 0,
  automountServiceAccountToken: false, volumes: [{name: never, configMap: {name: never}}],
  containers: [{name: main, image: none, volumeMounts: [{name: never, mountPath: /never}], ` + oneGPU + "}]}}\n"
	c.Write("/tmp/admitted.yaml", strings.Repeat(admitted, 10))
	count := 0
	c.Eventually(what, func() bool {
		name := fmt.Sprintf("runs-%.4s-%d", strings.Fields(what)[1], count)
		c.start(pod{name: name, node: "node", gpus: 1, script: "nvidia-smi; cuda-check"})
		for range 3 {
			c.Kubectl("create", "-f", "/tmp/admitted.yaml").OK()
		}
		done := holds()
		c.requireOne("GPU-", c.finish(name))
		c.Eventually("their admission", func() bool {
			seen := c.Kubectl("get", "pods", "--selector=test=admitted", `--output=jsonpath={range .items[*]}[{.status.startTime}]{.status.message}{end}`)
			return !strings.Contains(seen.Lacks("rejected").Output, "[]")
		})
		c.Kubectl("delete", "--raw", "/api/v1/namespaces/default/pods?labelSelector=test=admitted").OK()
		count += 31
		return done
	})
	c.Logf("%d GPU pods were admitted until %s", count, what)
}

func TestUpgradesAndKubeletRestartsFailNoGPUPod(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.Write(kube.KubeletConfig, c.Read(kube.KubeletConfig)+"maxPods: 1000\n")
		c.Kubelet.Stop(syscall.SIGTERM)
		c.StartKubelet()
		c.Install(allotting, "--set=devicePlugin.replicas=200")
		c.AwaitResource("gpu", 400)
		had := c.hold(holder("holder", 1))
		// A gap may be too short for any pod to fall into, but the kubelet logs each.
		const gap = "ListAndWatch ended unexpectedly"
		for round, what := range []string{"the first upgrade", "the second upgrade"} {
			c.change(fmt.Sprint("--set=devicePlugin.replicas=", 201+round))
			c.runGPUPodsUntil(what, c.PluginSettled)
			c.AwaitResource("gpu", 402+2*round)
		}
		if strings.Contains(c.Kubelet.Log(), gap) {
			t.Error("the kubelet lost the device plugin")
		}
		restarts := 0
		c.runGPUPodsUntil("the kubelet's restarts", func() bool {
			c.Kubelet.Stop([]syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}[restarts%2])
			c.Kubectl("create", "-f", "/tmp/admitted.yaml").OK()
			c.StartKubelet()
			restarts++
			return restarts == 3
		})
		c.awaitStarts("holder", had)
		c.Kubectl("get", "events", "--field-selector=reason=UnexpectedAdmissionError").OK("No resources")

		// What is held for earlier daemons does not outlast the last.
		c.Helm("uninstall", "nri-nvidia-driver", "--wait").OK()
		c.AwaitResource("gpu", 0)
		c.Kubelet.Await(gap)
	})
}

func TestDevicePluginListsNoGPUOfAnEndedPodForANewKubelet(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.Install(allotting)
		c.AwaitResource("gpu", 2)
		c.run(pod{name: "ended", gpus: 2, script: "cuda-check"})
		c.Kernel.SetUVM(0)
		c.AwaitResource("gpu", 0)
		c.start(holder("waiting", 1))
		c.Eventually("the kubelet to forget the pod", func() bool { return !strings.Contains(c.Read(checkpoint), "PodUID") })
		c.Kubelet.Stop(syscall.SIGKILL)
		c.StartKubelet()
		c.Kubectl("rollout", "restart", namespace, "daemonset/nri-nvidia-driver").OK()
		c.awaitWaiting("waiting", "Insufficient nvidia.com/gpu")
		c.run(pod{name: "plain", script: "true"})
		c.Kernel.SetUVM(490)
		c.Eventually("the waiting pod", func() bool { return strings.HasPrefix(starts("waiting"), "GPU-") })
	})
}

func TestDevicePluginSharesCardsAndLimitsEachShare(t *testing.T) {
	config := node.Config{CgroupV2: true, NoDriver: true, Prepare: func(n *node.Node) { n.Kernel.Load(node.Talos113.Install(n, node.LimitingVersion)) }}
	test(t, config, func(c cluster) {
		c.Helm("template", chart, allotting, "--set=devicePlugin.replicas=16385").Fails("16,384")
		c.Helm("template", chart, allotting, "--set=devicePlugin.replicaMemory=512").Fails("none is shared")
		c.Helm("template", chart, allotting, `--set-json=devicePlugin.replicas=["a/b=2"]`).Fails("replicas")
		c.InstallSteered()
		c.AwaitResource("gpu", 2)
		whole := c.hold(holder("whole", 1))

		// A card that a pod has for itself is shared only once that has ended.
		c.change("--set=devicePlugin.replicas=16384,devicePlugin.replicaMemory=1024")
		c.AwaitPlugin()
		c.AwaitResource("gpu", 16384)
		c.doctor().OK(whole + " is not offered")
		c.restarts("whole")
		c.Kubectl("delete", "pod", "whole").OK()
		c.AwaitResource("gpu", 2*16384)

		const limitsSet = node.NVMLSettings + "-limits"
		var cards []string
		for i, asked := range []string{"", "4096", "512", "0001024"} {
			share := holder(fmt.Sprint("share-", i), 1)
			share.env = map[string]string{"NVIDIA_GPU_MEMORY_LIMIT": asked}
			c.Write(limitsSet, "")
			cards = append(cards, c.hold(share))
			if want := map[bool]string{false: " 1073741824 /", true: " 536870912 /"}[asked == "512"]; !strings.Contains(c.Read(limitsSet), want) {
				t.Errorf("a pod that asks for %q has %q", asked, c.Read(limitsSet))
			}
		}
		if slices.Sort(cards); !slices.Equal(cards, []string{gpu0, gpu0, gpu1, gpu1}) {
			t.Errorf("the shares are on %q", cards)
		}
		if memory := c.Mebibytes(c.Running("run")[0], "VmHWM"); memory >= 40 {
			t.Errorf("the plugin has used %.1f MiB", memory)
		} else {
			t.Logf("%.1f MiB with 32,768 replicas", memory)
		}

		// Its limit is part of a pod's allocation.
		c.change(`--set-json=devicePlugin.replicas=[3, "node/node/0=5", "node/other=9", "7=2"]`, "--set=devicePlugin.replicaMemory=2048")
		c.AwaitPlugin()
		c.AwaitResource("gpu", 8)
		c.doctor().Fails(`the card "7" matches no GPU of the node "node"`)
		c.Write(limitsSet, "")
		c.restarts("share-0")
		if !strings.Contains(c.Read(limitsSet), " 1073741824 /") {
			t.Errorf("after a restart it has %q", c.Read(limitsSet))
		}
	})
}

func TestDevicePluginOffersMIGDevicesAndKeepsAPodsGPUsClose(t *testing.T) {
	config := node.Config{NoDriver: true, KernelInContainers: true, Prepare: func(n *node.Node) {
		n.Kernel.GPUs = 5
		n.Kernel.Plug()
		n.Kernel.Load(node.Talos113.Install(n, node.Version))
		n.Kernel.SteerNVML("nvlink 0 3")
		n.Kernel.SteerNVML("gfx 2")
		n.Kernel.AddMIG(4, 1, 0)
		n.Kernel.AddMIG(4, 2, 0)
	}}
	test(t, config, func(c cluster) {
		for minor := range 4 {
			c.Kernel.Seat(minor, minor/2)
		}
		c.InstallSteered()
		c.AwaitResource("gpu", 4)
		c.AwaitResource("mig-1g.2gb.gfx", 1)
		if got := c.hold(holder("linked", 2)); got != node.UUID(3)+"+"+node.UUID(0) {
			t.Errorf("a pod with two GPUs has %s", got)
		}
		if saved := c.Read(checkpoint); !strings.Contains(saved, `"1":["`+node.UUID(3)) {
			t.Errorf("the kubelet knows no NUMA node: %s", saved)
		}
		slice := holder("slice", 1)
		slice.resource = "mig-1g.2gb"
		if got := c.hold(slice); got != node.UUID(4)+"+"+node.MIGUUID(4, 1, 0) {
			t.Errorf("a pod with a MIG device has %s", got)
		}
		c.Kernel.AddMIG(4, 3, 0)
		c.AwaitResource("mig-1g.2gb", 2)

		// Under another name the kubelet would not know that one is in use.
		c.change("--set=devicePlugin.migStrategy=single")
		c.AwaitPlugin()
		c.AwaitResource("gpu", 6)
		c.AwaitResource("mig-1g.2gb", 0)
		c.restarts("slice")
		c.Kubectl("delete", "pod", "slice").OK()
		c.AwaitResource("gpu", 7)

		// With no MIG device left, the card may or may not be whole.
		for _, instance := range []int{1, 2, 3} {
			c.Kernel.RemoveMIG(4, instance)
		}
		c.AwaitResource("gpu", 4)
		c.doctor().OK("last seen in MIG mode")
		c.Write(node.NVMLSettings, "")
		c.AwaitResource("gpu", 5)
	})
}
