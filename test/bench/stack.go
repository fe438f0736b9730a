package main

// What it takes to hand out a GPU: our device plugin in an OS package and in the chart, beside the real GPU Operator.

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
	"nri-nvidia-driver/test/timing"
)

const marks = "/var/lib/started"

// deployment's pod makes a file once it runs.
const deployment = `---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}},
  spec: {terminationGracePeriodSeconds: 0, volumes: [{name: marks, hostPath: {path: ` + marks + `, type: DirectoryOrCreate}}],
  containers: [{name: main, image: "` + node.BaseImage + `", command: [sh, -ec, "%s; touch /marks/%[1]s; exec sleep infinity"],
  volumeMounts: [{name: marks, mountPath: /marks}], resources: {limits: {%[3]s}}}]}}}}
`

// stack is one way to hand out GPUs, and what it has cost.
type stack struct {
	name string
	// programs are those whose memory counts, and images likewise.
	programs, images []string
	// namespace is the flag that selects its pods.
	namespace string

	delay           timing.Sample
	pods            int
	memory, imageMB float64
}

func compareStacks(reporter node.Reporter, boots int) {
	config := kube.WithOperator(node.Talos113, func(n *node.Node) { n.Ldconfig(node.Talos113.Lib) })
	config.NoPlugin, config.Runtime = true, "runc"
	c := kube.OnNode(node.Start(reporter, config))
	// The kubelet's own pace of telling the scheduler.
	c.Write(kube.KubeletConfig, strings.Replace(c.Read(kube.KubeletConfig), "nodeStatusUpdateFrequency: 1s\n", "", 1))
	c.LoadOperands(c.ImportAs)

	inPackage := &stack{name: "An OS package", programs: []string{"nri-nvidia-driver"}}
	c.StartService("--device-plugin")
	inPackage.measure(c, boots, func() { c.StartService("--device-plugin") })
	c.Plugin.Stop(syscall.SIGTERM)

	inChart := &stack{name: "The chart", programs: inPackage.programs, images: []string{c.OwnImage()}, namespace: kube.InChart}
	c.Install("--set=devicePlugin.enabled=true")
	inChart.measure(c, boots, func() {})
	c.Helm("uninstall", "nri-nvidia-driver", "--wait").OK()

	// It has us as a service for its driver, and so waits for no toolkit. Its stand-ins are left out.
	operator := &stack{
		name: "The GPU Operator", programs: []string{"nvidia-device-plugin", "gpu-feature-discovery"},
		images: []string{"localhost/gpu-operator:test", "localhost/k8s-device-plugin:test"}, namespace: kube.InOperator,
	}
	c.StartService()
	c.SetOperator(kube.NoExporter, "--set=migManager.enabled=false")
	c.AwaitPolicy()
	operator.measure(c, boots, func() { c.StartService() })

	fmt.Print("\n| GPUs handed out by | A GPU pod runs later than a plain one by | Of the operator's | Pods | Resident memory | Of the operator's | Images |\n|---|---|---|---|---|---|---|\n")
	inPackage.print(operator, 10)
	inChart.print(operator, 3)
	operator.print(nil, 0)
}

// measure cuts the power some times. startService comes before the kubelet.
func (s *stack) measure(c *kube.Cluster, boots int, startService func()) {
	awaitBoth := func() (gpu, plain time.Time) {
		c.Within(kube.OperatorPatience, "both pods", func() bool { return node.Exists(marks+"/gpu") && node.Exists(marks+"/plain") })
		made := func(name string) time.Time {
			info, err := os.Stat(path.Join(marks, name))
			c.Must(err)
			return info.ModTime()
		}
		return made("gpu"), made("plain")
	}
	c.AwaitResource("gpu", 2)
	c.Apply(fmt.Sprintf(deployment, "gpu", "cuda-check", "nvidia.com/gpu: 1") + fmt.Sprintf(deployment, "plain", "true", ""))
	awaitBoth()
	for range boots {
		c.CutPower()
		c.Must(os.RemoveAll(marks))
		c.Kernel.Load(node.Version)
		c.StartContainerd()
		startService()
		c.StartKubelet()
		gpu, plain := awaitBoth()
		s.delay = append(s.delay, gpu.Sub(plain).Seconds()*1000)
		if s.namespace == kube.InOperator {
			c.Within(kube.OperatorPatience, "the validator", func() bool { return node.Exists("/run/nvidia/validations/plugin-ready") })
			c.AwaitPolicy()
		}
		c.Kubectl("delete", "pods", "--field-selector=status.phase=Failed").OK()
	}
	if s.weigh(c); s.namespace == "" {
		fmt.Printf("Idle CPU of our device plugin, while a pod holds a GPU: %.2f%%\n", idleCPU(c.Node))
	}
	c.Kubectl("delete", "deployments", "--all", "--cascade=foreground").OK()
	c.Must(os.RemoveAll(marks))
}

func (s *stack) weigh(c *kube.Cluster) {
	if s.namespace != "" {
		s.pods = strings.Count(c.Kubectl("get", "pods", s.namespace, "--field-selector=status.phase=Running",
			"--output=jsonpath={.items[*].metadata.ownerReferences[*].kind}").OK().Output, "DaemonSet")
	}
	for _, file := range c.Glob("/proc/[0-9]*/exe") {
		program, _ := os.Readlink(file)
		if pid, err := strconv.Atoi(path.Base(path.Dir(file))); err == nil && slices.Contains(s.programs, path.Base(program)) {
			s.memory += c.Mebibytes(pid, "VmRSS")
		}
	}
	for _, image := range s.images {
		s.imageMB += float64(c.ImageSize(image)) / 1e6
	}
}

func (s *stack) print(operator *stack, timeTarget float64) {
	ofTime, ofMemory := "", ""
	if operator != nil {
		ofTime, ofMemory = ratio(s.delay.Median(), operator.delay.Median(), timeTarget), ratio(s.memory, operator.memory, 4)
	}
	fmt.Printf("| %s | %.1f s (%.1f to %.1f) | %s | %d | %.1f MiB | %s | %.0f MB |\n",
		s.name, s.delay.Median()/1000, s.delay.Quantile(0)/1000, s.delay.Quantile(1)/1000, ofTime, s.pods, s.memory, ofMemory, s.imageMB)
}

func ratio(ours, theirs, target float64) string {
	outcome := "met"
	if ours*target > theirs {
		outcome = "**missed**"
	}
	return fmt.Sprintf("%.2f; the target of 1/%.0f is %s", ours/theirs, target, outcome)
}
