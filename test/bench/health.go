package main

// What the chart's pod costs on a large node with all that it shows turned on, and how soon a fault shows.
// The kernel's log and procfs are plain files here, which are cheaper to read than the real ones.

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"time"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
	"nri-nvidia-driver/test/timing"
)

const (
	largeGPUs, instances = 8, 7
	scrapeInterval       = 30 * time.Second
	floodRate            = 20_000
)

func largeNode(reporter node.Reporter) {
	c := kube.OnNode(node.Start(reporter, node.Config{NoPlugin: true, Runtime: "runc", NoDriver: true, Prepare: func(n *node.Node) {
		n.Kernel.GPUs = largeGPUs
		n.Kernel.Plug()
		n.Kernel.Load(node.Talos113.Install(n, node.Version))
		for device := range largeGPUs * instances {
			n.Kernel.AddMIG(device/instances, 1+device%instances, 0)
		}
	}}))
	// This is the kubelet's default, where the tests have it write the Node each second.
	c.Append(kube.KubeletConfig, "nodeStatusReportFrequency: 5m\n")
	c.Kubelet.Stop(syscall.SIGTERM)
	c.StartKubelet()
	c.InstallSteered("--set=usageMetrics=true")
	c.AwaitResource("mig-1g.2gb", largeGPUs*instances)
	c.Apply(strings.Replace(fmt.Sprintf(deployment, "gpu", "true", "nvidia.com/mig-1g.2gb: 1"), "spec: {selector", "spec: {replicas: 8, selector", 1))
	c.Await("8", "get", "deployment/gpu", "--output=jsonpath={.status.readyReplicas}")
	pid, podAddress := c.Running("run")[0], c.Kubectl("get", "pods", kube.InChart, "--output=jsonpath={.items[0].status.podIP}").OK().Output
	scrape := func() {
		response, err := http.Get("http://" + podAddress + ":9402/metrics")
		c.Must(err)
		response.Body.Close()
	}
	writes := func() string {
		return c.Kubectl("get", "node/node", "--show-managed-fields", `--output=jsonpath={.metadata.managedFields[?(@.manager=="nri-nvidia-driver")].time}`).OK().Output
	}
	time.Sleep(scrapeInterval / 3)
	before := writes()
	idle := cpuDuring(c.Node, pid, func() {
		for range 4 {
			scrape()
			time.Sleep(scrapeInterval)
		}
	})
	fmt.Printf("\n| With %d GPUs and %d MIG devices | Result |\n|---|---|\n", largeGPUs, largeGPUs*instances)
	fmt.Printf("| Idle CPU, of one core | %.2f%% |\n| The Node was written meanwhile | %t |\n", idle, writes() != before)

	flooded := cpuDuring(c.Node, pid, func() {
		lines := strings.Repeat("4,0,0,-;"+node.XidLine(node.BusID(0), "", 13, "pid=7, name=flood, Graphics Exception")+"\n", floodRate)
		for range 20 {
			c.Append(node.KernelLog, lines)
			time.Sleep(time.Second)
		}
	})
	fmt.Printf("| CPU under %d Xid lines a second | %.1f%% |\n", floodRate, flooded)

	var served, shown timing.Sample
	for minor := range largeGPUs {
		time.Sleep(time.Duration(minor) * time.Second / largeGPUs)
		shown.Time(func() {
			c.Kernel.Xid(minor, 79)
			served.Time(func() {
				c.Eventually("the spec", func() bool { return !strings.Contains(c.Read("/run/cdi/nri-nvidia-driver.json"), node.UUID(minor)) })
			})
			c.Await(node.BusID(minor), "get", "node/node", "--output=jsonpath={.status.conditions[*].message}")
		})
	}
	fmt.Printf("| From a fatal Xid to its GPU's withdrawal | %s, at most %.0f ms |\n| And to the Node | %s, at most %.0f ms |\n", served, served.Quantile(1), shown, shown.Quantile(1))
	fmt.Printf("| Resident memory, and its peak | %.1f and %.1f MiB |\n", c.Mebibytes(pid, "VmRSS"), c.Mebibytes(pid, "VmHWM"))
}
