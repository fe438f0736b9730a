//go:build node

package cluster

// Each test makes a usual mistake, does what it is then told, and ends with a GPU pod.

import (
	"regexp"
	"testing"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

const (
	ourChart     = "nri-nvidia-driver oci://$REGISTRY/charts/nri-nvidia-driver -n nri-nvidia-driver --wait "
	nvidiasChart = "nvdp nvdp/nvidia-device-plugin -n nvdp "
	noAllocator  = "nothing hands out the GPUs"
)

// advice returns the part of an output that a pattern's group matches.
func (c cluster) advice(output node.Result, pattern string) string {
	c.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(output.Output)
	if match == nil {
		c.Fatalf("no advice like %s:\n%s", pattern, output.Output)
	}
	return match[1]
}

const upgradeFlags = ` with (--reset-then-reuse-values --set [\w.]+=\w+)`

func (c cluster) installOurs(flags string) node.Result {
	c.Helper()
	namespace, _ := c.FirstPod()
	return c.shell(namespace, "helm install "+ourChart+flags).OK()
}

func (c cluster) installNVIDIAsPlugin(flags string) {
	c.Helper()
	c.LoadDevicePlugin(c.ImportAs)
	c.Kubectl("label", "node/node", "feature.node.kubernetes.io/pci-10de.present=true").OK()
	c.shell("helm install " + nvidiasChart + "--create-namespace " + flags).OK()
}

func TestMistakeOfNoAllocator(t *testing.T) {
	asNewUser(t, node.Config{}, func(c cluster) {
		fix := c.advice(c.installOurs("").Has("GPU pods stay Pending"), "upgrade it"+upgradeFlags)
		c.doctor().OK(noAllocator, fix)
		c.helmTest().Fails("no GPU is offered on node", fix)
		c.shell("helm upgrade " + ourChart + fix).OK()
		c.runFirstPod()
	})
}

func TestMistakeOfTwoAllocators(t *testing.T) {
	asNewUser(t, node.Config{Needs: []string{"device-plugin-chart"}}, func(c cluster) {
		c.installOurs("--set devicePlugin.enabled=true,devicePlugin.replicas=4")
		c.installNVIDIAsPlugin("-f " + node.Repo + "/dist/device-plugin-values.yaml")
		c.Await(byNVIDIA, "describe", "node/node").Has("uninstall it, and we take over")
		c.AwaitResource("gpu", 2)
		c.helmTest().OK(byNVIDIA, "uninstall it")

		c.shell("helm uninstall nvdp -n nvdp").OK()
		c.AwaitResource("gpu", 8)
		c.runFirstPod()
		c.Kubectl("get", "node/node", "--output=yaml").OK().Lacks(byNVIDIA)
	})
}

func TestMistakeOfNVIDIAsPluginBesideTheDRADriver(t *testing.T) {
	config := node.Config{Host: node.Flatcar, KernelInContainers: true, Needs: []string{"dra-driver", "toolkit", "device-plugin-chart"}}
	asNewUser(t, config, func(c cluster) {
		c.installOurs("--set test.resource=")
		c.installDRADriver()
		c.awaitResourceSlices()
		c.helmTest().OK("each node that can run CUDA offers its GPUs")
		c.installNVIDIAsPlugin("-f " + node.Repo + "/dist/device-plugin-values.yaml")
		c.awaitDoctor("each hand out the same GPUs").Fails("uninstall all but one")

		c.shell("helm uninstall dra " + inDRA).OK()
		c.Eventually("doctor to pass", func() bool { return c.doctor().Code == 0 })
		c.runFirstPod()
	})
}

func TestMistakeOfNVIDIAsPluginAtItsDefaults(t *testing.T) {
	asNewUser(t, node.Config{Needs: []string{"device-plugin-chart"}}, func(c cluster) {
		c.installOurs("")
		c.installNVIDIAsPlugin("")
		event := c.Await("GPUNotGranted", "describe", "pods", "--namespace=nvdp").Lacks("Request the resource")
		fix := c.advice(event, "upgrade its chart"+upgradeFlags)
		// It is mostly not running when somebody looks.
		c.Await("CrashLoopBackOff", "get", "pods", "--namespace=nvdp")
		c.doctor().Fails(fix).Lacks("shared-gpu-namespace", "sharedGPUNamespaces")

		c.shell("helm upgrade " + nvidiasChart + fix).OK()
		c.runFirstPod()
		c.doctor().OK("device plugin hands out the GPUs").Lacks("WARN")
	})
}

func TestMistakeOfTheOperatorsSettings(t *testing.T) {
	for name, mistake := range map[string]struct{ ours, flags, cause string }{
		"defaults":               {"", "", "installs a driver of its own, and it installs NVIDIA's toolkit"},
		"driver and toolkit off": {"--set runtimeClass.create=true", "--set driver.enabled=false,toolkit.enabled=false", `it cannot take over the RuntimeClass "nvidia"`},
	} {
		t.Run(name, func(t *testing.T) {
			asNewUser(t, kube.WithOperator(node.Talos113, nil), func(c cluster) {
				c.LoadOperands(c.ImportAs)
				c.installOurs(mistake.ours)
				c.shell("helm install gpu-operator nvidia/gpu-operator -n gpu-operator " + mistake.flags).OK()
				c.Await("[notReady]", kube.PolicyState...)
				fix := c.advice(c.helmTest().Fails(mistake.cause).Lacks("devicePlugin.enabled"), "fix: (helm upgrade .*)")
				c.doctor().Fails(mistake.cause, fix, "--version v").Lacks(noAllocator)

				c.shell(fix).OK()
				c.AwaitPolicy()
				c.runFirstPod()
				c.helmTest().OK("it has validated a node")
			})
		})
	}
}

func TestMistakeOfARuntimeClassInTheWay(t *testing.T) {
	asNewUser(t, node.Config{}, func(c cluster) {
		c.Apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia-gone}")
		c.installOurs("--set devicePlugin.enabled=true")
		workload := pod{name: "workload", class: "nvidia", gpus: 1, script: "nvidia-smi"}
		c.start(workload)
		c.Await("is configured", "describe", "pod", workload.name)
		c.Kubectl("delete", "pod", workload.name).OK()

		report := c.helmTest().OK("none of its pods starts here")
		c.shell(c.advice(report, `run (kubectl delete [\w ]+),`), "helm upgrade "+ourChart+c.advice(report, "our chart"+upgradeFlags)).OK()
		c.requireOne("GPU-", c.run(workload))
		c.doctor().OK().Lacks("WARN")
	})
}

func TestMistakeOfSharingACardThatAPodHasWhole(t *testing.T) {
	asNewUser(t, node.Config{}, func(c cluster) {
		c.installOurs("--set devicePlugin.enabled=true")
		c.hold(holder("earlier", 2))
		c.shell(c.Block("README.md", "replicas=4")).OK()
		c.Await("once that pod has ended", "describe", "node/node")
		c.Await("earlier", "exec", namespace, "daemonset/nri-nvidia-driver", "--", "nri-nvidia-driver", "status")
		c.Kubectl("delete", "pod", "earlier").OK()
		c.AwaitResource("gpu", 8)
		c.runFirstPod()
	})
}
