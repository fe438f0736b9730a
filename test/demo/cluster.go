package main

import (
	"fmt"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

const gpuPod = `---
{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {terminationGracePeriodSeconds: 0, containers: [{name: main, image: "` + node.BaseImage + `",
  command: [sh, -c, "nvidia-smi -L; cuda-check; exec sleep infinity"], resources: {limits: {nvidia.com/gpu: %d}}}]}}`

func clusterDemo(reporter node.Reporter) {
	step("Starting a cluster of one Talos 1.13 node, with NRI off as it is there")
	fmt.Println("Kubernetes, Helm, containerd, runc and the loader are real. The two GPUs and their driver are SIMULATED.")
	c := kube.OnNode(node.Start(reporter, node.Config{NoPlugin: true, NRIOff: true, Runtime: "runc"}))
	showWhyWaiting := func(name string) {
		show(c.Await("Insufficient", "get", "pod", name, "--output=jsonpath={.status.conditions[0].message}").Output)
	}

	step("A pod that asks for a GPU waits, as nothing hands one out")
	c.Apply(fmt.Sprintf(gpuPod, "first", 1))
	showWhyWaiting("first")

	step("helm install nri-nvidia-driver --set devicePlugin.enabled=true")
	c.Install("--set=devicePlugin.enabled=true")
	c.AwaitResource("gpu", 2)
	show(c.Kubectl("get", "nodes", `--output=custom-columns=NODE:.metadata.name,GPUS:.status.allocatable.nvidia\.com/gpu`).OK().Output)

	step("The pod now runs, and sees one GPU")
	show(c.Await("CUDA", "logs", "first").Has("CUDA works on 1 GPUs").Output)

	step("One that asks for both waits until they are free")
	c.Apply(fmt.Sprintf(gpuPod, "second", 2))
	showWhyWaiting("second")
	show(c.Kubectl("delete", "pod", "first").OK().Output)
	show(c.Await("CUDA", "logs", "second").Has("CUDA works on 2 GPUs").Output)

	step("This is all that the node runs for it")
	show(c.Kubectl("get", "pods", kube.InChart).OK().Output)
}
