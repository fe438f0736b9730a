//go:build node

package cluster

import (
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestRuntimeClassGrantsGPUsOnlyWhereItIsLetTo(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		const none = "test ! -e /usr/bin/nvidia-smi"
		c.loadCUDAImage()
		c.Install("--set=runtimeClass.create=true,runtimeClassNamespaces={other}")
		c.start(pod{name: "cuda", class: "nvidia", image: cudaImage, script: none + "; sleep infinity"})
		c.awaitEvent("cuda", "GPUNotGranted").Has("RuntimeClass alone grants none", `"default" to runtimeClassNamespaces`)
		c.doctor().OK("runtimeClassNamespaces: [default]").Lacks("sharedGPUNamespaces")
		c.Kubectl("get", "pod", "cuda", "--output=jsonpath={.status.qosClass}").OK("BestEffort")

		c.run(pod{name: "with-sidecar", class: "nvidia", mountedGPU: true, script: "nvidia-smi", sidecar: "true", hostPaths: map[string]string{startsDir: "/run/sidecar"}})
		c.startDevicePlugin("envvar")
		c.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: with-init}, spec: {runtimeClassName: nvidia, restartPolicy: Never,
  initContainers: [{name: init, image: "` + cudaImage + `", command: ["true"]}],
  containers: [{name: main, image: "` + cudaImage + `", command: [nvidia-smi], resources: {limits: {nvidia.com/gpu: 1}}}]}}`)
		c.finish("with-init")
		c.run(pod{name: "classless", image: cudaImage, script: none})
		c.run(pod{name: "plain", class: "nvidia", script: none})
		c.awaitEvent("plain", "GPUNotGranted").Has("none of its containers asks for a GPU")
		for _, quiet := range []string{"with-sidecar", "with-init", "classless"} {
			c.Kubectl(eventsOf(quiet)...).OK().Lacks("GPU")
		}

		c.upgrade("--set=runtimeClassNamespaces={def*},allowDeviceClasses={mig-config}").OK()
		c.AwaitPlugin()
		c.run(pod{name: "granted", class: "nvidia", image: cudaImage, env: map[string]string{"NVIDIA_MIG_CONFIG_DEVICES": "all"},
			script: "nvidia-smi; cuda-check; test ! -e /dev/nvidia-caps"}).Has(gpu0, gpu1)
		c.run(pod{name: "still-classless", image: cudaImage, script: none})
		// Another's class of the same handler, and one whose overhead is real.
		for name, overhead := range map[string]string{"runc": "null", "heavy": "{podFixed: {memory: 1Mi}}"} {
			c.Apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: " + name + "}, handler: runc, overhead: " + overhead + "}")
			c.run(pod{name: name, class: name, image: cudaImage, script: none})
		}

		// The node's own handler of that name is plain runc, which nobody has told us.
		c.Apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: own}, handler: nvidia}")
		c.run(pod{name: "unserved", class: "own", image: cudaImage, script: none})
		c.awaitEvent("unserved", "GPUNotGranted").Has(`"nvidia" to serveHandlers`)
		c.upgrade("--set=serveHandlers={nvidia}").OK()
		c.AwaitPlugin()
		c.run(pod{name: "by-handler", class: "own", image: cudaImage, script: "nvidia-smi"}).Has(gpu0, gpu1)
	})
}

func TestChartsPodHasTheHostLoadAModuleAndTellsOfALostMemoryLimit(t *testing.T) {
	test(t, node.Config{Prepare: func(n *node.Node) { n.Kernel.SetUVM(0) }}, func(c cluster) {
		modprobe := c.InstallModprobe("/sbin/modprobe")
		c.Install()
		c.start(pod{name: "first", mountedGPU: true, script: "cuda-check", env: map[string]string{"NVIDIA_GPU_MEMORY_LIMIT": "1024"}})
		modprobe.Answer("modprobe nvidia_uvm", func() string { c.Kernel.SetUVM(480); return "" })
		c.finish("first").Has("CUDA works")
		c.awaitEvent("first", "GPUDriverIncomplete").Has("NVIDIA_GPU_MEMORY_LIMIT and NVIDIA_GPU_MEMORY_REQUEST are not enforced")
	})
}
