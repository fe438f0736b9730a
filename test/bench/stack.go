package main

// What it takes to hand out a GPU: our device plugin in an OS package and in the chart, beside the real GPU Operator.
//
// Two Deployments run, one with a GPU and one without, and the delay is how much later the first is back after a
// power cut. No plugin in a pod can do well: the kubelet rejects the old GPU pod before that plugin runs, and
// tells the API only about 10 s after its start, so the Deployment makes no new one sooner.
//
// The operator is at its best. Only its validator, device plugin and feature discovery count, and not its
// controller, Node Feature Discovery, DCGM or the pods' shims. Its images are smaller than NVIDIA's.

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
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

// paces are how often the kubelet tells the scheduler of its devices. The first is its default.
var paces = [...]string{"10s", "1s"}

var paceSetting = regexp.MustCompile(`nodeStatusUpdateFrequency: .*`)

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

	// delays are by the kubelet's pace.
	delays                     [len(paces)]timing.Sample
	pods                       int
	memory, anonymous, imageMB float64
}

func compareStacks(reporter node.Reporter, boots int) {
	config := kube.WithOperator(node.Talos113, func(n *node.Node) { n.Ldconfig(node.Talos113.Lib) })
	config.NoPlugin, config.Runtime = true, "runc"
	c := kube.OnNode(node.Start(reporter, config))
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

	fmt.Print("\n| GPUs handed out by | A GPU pod runs later than a plain one by | Of the operator's | With a node status each second | Of the operator's | " +
		"Pods | Resident memory | Of the operator's | Anonymous | Images |\n|---|---|---|---|---|---|---|---|---|---|\n")
	inPackage.print(operator, 10)
	inChart.print(operator, 3)
	operator.print(operator, 0)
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
	for boot := range boots * len(paces) {
		pace := boot % len(paces)
		c.Write(kube.KubeletConfig, paceSetting.ReplaceAllString(c.Read(kube.KubeletConfig), "nodeStatusUpdateFrequency: "+paces[pace]))
		c.CutPower()
		c.Must(os.RemoveAll(marks))
		c.Kernel.Load(node.Version)
		c.StartContainerd()
		startService()
		c.StartKubelet()
		gpu, plain := awaitBoth()
		s.delays[pace] = append(s.delays[pace], gpu.Sub(plain).Seconds())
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
			s.memory, s.anonymous = s.memory+c.Mebibytes(pid, "VmRSS"), s.anonymous+c.Mebibytes(pid, "RssAnon")
		}
	}
	for _, image := range s.images {
		name, _, _ := strings.Cut(path.Base(image), ":")
		unpacked := "/tmp/unpacked-" + name
		c.Mkdir(unpacked)
		c.Ctr("images", "mount", image, unpacked).OK()
		c.Must(filepath.Walk(unpacked, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() {
				s.imageMB += float64(info.Size()) / 1e6
			}
			return err
		}))
		c.Ctr("images", "unmount", "--rm", unpacked).OK()
	}
}

func (s *stack) print(operator *stack, timeTarget float64) {
	fmt.Print("| ", s.name)
	for pace, delay := range s.delays {
		fmt.Printf(" | %.1f s (%.1f to %.1f) | %s", delay.Median(), delay.Quantile(0), delay.Quantile(1), ratio(delay.Median(), operator.delays[pace].Median(), timeTarget))
	}
	fmt.Printf(" | %d | %.1f MiB | %s | %.1f MiB | %.0f MB |\n", s.pods, s.memory, ratio(s.memory, operator.memory, 4), s.anonymous, s.imageMB)
}

func ratio(ours, theirs, target float64) string {
	if ours == theirs {
		return ""
	}
	outcome := "met"
	if ours*target > theirs {
		outcome = "**missed**"
	}
	return fmt.Sprintf("%.2f; the target of 1/%.0f is %s", ours/theirs, target, outcome)
}
