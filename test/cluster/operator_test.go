//go:build node

package cluster

import (
	"fmt"
	"strings"
	"testing"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

// Flatcar's loader cache lists the driver, so there the validator takes the host's root for the driver's.
func flatcarCache(n *node.Node) { n.Ldconfig("/opt/nvidia/current/usr/lib64") }

// requireOne checks that nvidia-smi has listed one device of a kind, and returns its UUID.
func (c cluster) requireOne(kind string, log node.Result) string {
	c.Helper()
	listed := strings.Split(log.Output, "(UUID: "+kind)
	if len(listed) != 2 {
		c.Fatalf("want one %s:\n%s", kind, log.Output)
	}
	uuid, _, _ := strings.Cut(listed[1], ")")
	return kind + uuid
}

// allotted prints what the device plugin gave, and what the container finds.
const allotted = `echo "allotted $NVIDIA_VISIBLE_DEVICES."; nvidia-smi; cuda-check; `

func (c cluster) requireAllotted(kind string, log node.Result) string {
	c.Helper()
	uuid := c.requireOne(kind, log)
	log.Has("allotted "+uuid+".", "CUDA works on 1 GPUs")
	return uuid
}

func TestOperatorStallsWithoutUsAndIsReadyWithUs(t *testing.T) {
	for name, host := range map[string]struct {
		node.Config
		// stall is what the validator's step says without us.
		step, stall string
	}{
		"Talos":   {kube.WithOperator(node.Talos113, func(n *node.Node) { n.Ldconfig(node.Talos113.Lib) }), "toolkit-validation", kube.NoSMI},
		"Flatcar": {kube.WithOperator(node.Flatcar, flatcarCache), "toolkit-validation", kube.NoSMI},
		"COS":     {kube.WithOperator(node.COS, nil), "driver-validation", "failed to validate the driver"},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, host.Config, func(c cluster) {
				c.LoadOperands(c.ImportAs)
				c.SetOperator()
				c.Await(host.stall, "logs", kube.InOperator, "daemonset/nvidia-operator-validator", "--container="+host.step)
				c.Await("[notReady]", kube.PolicyState...)

				c.Install("--set=runtimeClass.create=true")
				c.AwaitPolicy()
				c.Await(gpu1, "logs", kube.InOperator, "daemonset/nvidia-dcgm-exporter").Has(gpu0)
				c.Await("CUDA works on 2 GPUs", "logs", kube.InOperator, "--selector=app=nvidia-cuda-validator", "--all-containers")
				c.AwaitResource("gpu", 2)
				c.Await("nvidia.com/gpu.product=Simulated-GPU", "get", "node/node", "--show-labels")

				c.requireAllotted("GPU-", c.run(pod{name: "workload", class: "nvidia", gpus: 1, script: allotted}))
				c.run(pod{name: "tenant", class: "nvidia", env: allGPUs, script: "! command -v nvidia-smi"})
				c.doctor().OK().Lacks("WARN")
			})
		})
	}
}

func TestOperatorInItsCDIModeCallsOurHook(t *testing.T) {
	test(t, kube.WithOperator(node.COS, nil), func(c cluster) {
		c.LoadOperands(c.ImportAs)
		c.Install("--set=runtimeClass.create=true")
		c.SetOperator(kube.NoExporter, "--set=cdi.enabled=true",
			"--set=devicePlugin.env[0].name=NVIDIA_CDI_HOOK_PATH,devicePlugin.env[0].value="+node.StateDir+"/bin/nvidia-cdi-hook")
		c.AwaitPolicy()
		c.requireOne("GPU-", c.run(pod{name: "workload", class: "nvidia", gpus: 1, script: allotted}).Has("CUDA works on 1 GPUs"))
		c.Await("pod=workload reason=has-driver", "logs", namespace, "daemonset/nri-nvidia-driver")
	})
}

const sharingValues = `devicePlugin:
  config:
    create: true
    name: sharing
    default: sliced
    data:
      sliced: "{version: v1, sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 3}]}}}"
      mps: "{version: v1, sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}}"
`

func TestOperatorSharesGPUsByTimeSlicingAndMPS(t *testing.T) {
	test(t, kube.WithOperator(node.Talos113, nil), func(c cluster) {
		c.LoadOperands(c.ImportAs)
		c.Install("--set=runtimeClass.create=true")
		c.Write("/tmp/sharing.yaml", sharingValues)
		c.SetOperator(kube.NoExporter, "--values=/tmp/sharing.yaml")
		c.AwaitResource("gpu", 6)
		c.AwaitPolicy()

		// With all six at once, each GPU has three.
		holders := map[string]int{}
		for i := range 6 {
			c.start(pod{name: fmt.Sprint("slice-", i), class: "nvidia", gpus: 1, script: allotted + "sleep infinity"})
		}
		for i := range 6 {
			holders[c.requireAllotted("GPU-", c.Await("CUDA works", "logs", fmt.Sprint("slice-", i)))]++
		}
		if holders[gpu0] != 3 || holders[gpu1] != 3 {
			t.Errorf("the slices went to %v", holders)
		}
		c.Kubectl("delete", "pods", "--all").OK()

		c.Kubectl("label", "node/node", "nvidia.com/device-plugin.config=mps").OK()
		c.AwaitResource("gpu", 8)
		c.AwaitPolicy()
		client := pod{name: "mps", class: "nvidia", gpus: 1, script: allotted + `echo "$(echo get_default_active_thread_percentage | nvidia-cuda-mps-control)%"`}
		c.requireAllotted("GPU-", c.run(client).Has("25%"))
	})
}

func TestOperatorGivesEachPodItsMIGDevice(t *testing.T) {
	partition := func(n *node.Node) {
		n.Kernel.AddMIG(0, 1, 0)
		n.Kernel.AddMIG(0, 2, 0)
	}
	test(t, kube.WithOperator(node.COS, partition), func(c cluster) {
		c.LoadOperands(c.ImportAs)
		c.Install("--set=runtimeClass.create=true")
		c.SetOperator(kube.NoExporter, "--set=mig.strategy=mixed")
		c.AwaitResource("mig-1g.2gb", 2)
		c.AwaitPolicy()
		c.Await("nvidia-cap1 granted", "logs", kube.InOperator, "daemonset/nvidia-mig-manager").Has(node.MIGUUID(0, 1, 0))

		for _, name := range []string{"first", "second"} {
			c.start(pod{name: name, class: "nvidia", gpus: 1, resource: "mig-1g.2gb", script: allotted + "sleep infinity"})
		}
		first := c.requireAllotted("MIG-", c.Await("CUDA works", "logs", "first").Lacks(gpu1))
		if second := c.requireAllotted("MIG-", c.Await("CUDA works", "logs", "second").Lacks(gpu1)); first == second {
			t.Errorf("both got %s", first)
		}
		c.run(pod{name: "whole", class: "nvidia", gpus: 1, script: allotted}).Has(gpu1).Lacks("MIG-", gpu0)
	})
}

// This operator takes those values only with its toolkit on. It deletes classes first, as the older one does.
func TestOperatorLeavesOurClassUnderTheTalosValues(t *testing.T) {
	test(t, kube.WithOperator(node.Talos113, nil), func(c cluster) {
		c.LoadOperands(c.ImportAs)
		c.Install("--set=runtimeClass.create=true")
		// The operator deletes this one last.
		c.Apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia-cdi}, handler: runc}")
		c.InstallOperator("--values="+kube.OperatorValues+"values-talos-1.13.yaml", "--set=toolkit.enabled=true")
		c.Eventually("the operator to clear its classes", func() bool { return c.Kubectl("get", "runtimeclass/nvidia-cdi").Code != 0 })
		c.Kubectl("get", "runtimeclass/nvidia").OK("runc")
	})
}
