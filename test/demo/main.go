// Command demo shows the plugin at work on a simulated Talos node, and with the argument "cluster" under a real kubelet.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"nri-nvidia-driver/test/node"
)

func main() {
	if slices.Contains(os.Args[1:], "cluster") {
		node.Main(clusterDemo)
	} else {
		node.Main(demo)
	}
	fmt.Println("\nThe node is gone, with its mounts, processes and cgroups.")
}

func demo(reporter node.Reporter) {
	step("Starting a Talos 1.13 node in namespaces of its own")
	fmt.Println("containerd, runc and the loader are real. The two GPUs and their driver are SIMULATED.")
	n := node.Start(reporter, node.Config{NoPlugin: true})

	validator := node.Container{Command: []string{"nvidia-smi"}, Privileged: true, Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}}
	step("Without the plugin, the GPU Operator's validator fails")
	failure := n.Run(validator).Fails("not found").Output
	show(failure[strings.Index(failure, "exec:"):])

	step("Starting nri-nvidia-driver with no flags")
	plugin := n.StartPlugin()

	step("The same validator now prints its GPUs")
	show(n.Run(validator).OK(node.UUID(0), node.UUID(1)).Output)

	step("A workload that the device plugin gave one GPU sees that one only")
	show(n.Run(node.Workload("nvidia-smi; cuda-check")).OK(node.UUID(0)).Lacks(node.UUID(1)).Output)

	step("A tenant that merely sets NVIDIA_VISIBLE_DEVICES=all is refused")
	show(n.Run(node.Container{Script: "nvidia-smi", Namespace: "tenant", Env: validator.Env}).Fails("not found").Output)

	step("The plugin's log gives the reason for each decision")
	plugin.Stop(syscall.SIGTERM)
	for line := range strings.Lines(plugin.Log()) {
		_, message, _ := strings.Cut(line, "msg=")
		show(message)
	}
}

func step(title string) { fmt.Printf("\n==> %s\n", title) }

func show(output string) {
	for line := range strings.Lines(output) {
		fmt.Println("   ", strings.TrimSpace(line))
	}
}
