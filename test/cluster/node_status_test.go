//go:build node

package cluster

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/test/node"
)

const (
	startupTaint = "example.com/gpu-not-ready"
	ofGPUReady   = `--output=jsonpath=[{range .status.conditions[?(@.type=="GPUReady")]}{.status} {.reason}: {.message}{end}]`
)

// awaitGPUReady takes a status and a reason, and logs how long they took.
func (c cluster) awaitGPUReady(want string) node.Result {
	c.Helper()
	defer func(start time.Time) { c.Logf("%s after %.1f s", want, time.Since(start).Seconds()) }(time.Now())
	return c.Await("["+want, "get", "node/node", ofGPUReady)
}

func (c cluster) status(flags ...string) node.Result {
	return c.Kubectl(append([]string{"exec", namespace, "daemonset/nri-nvidia-driver", "--", "nri-nvidia-driver", "status"}, flags...)...)
}

func (c cluster) nodeYAML() node.Result { return c.Kubectl("get", "node/node", "--output=yaml").OK() }

func TestNodeShowsEachFaultKeepsPodsAwayAndClearsByItself(t *testing.T) {
	test(t, node.Config{NRIOff: true}, func(c cluster) {
		c.Kernel.Unload()
		c.Kubectl("taint", "node", "node", startupTaint+"=x:NoSchedule", "other=x:PreferNoSchedule").OK()
		c.Kubectl("label", "node/node", "nvidia.com/gpu.family=theirs").OK()
		c.Write(node.NVMLSettings, "")
		c.InstallSteered("--set=nodeStatus.startupTaint=" + startupTaint)
		c.awaitGPUReady("False NoModule").Has("module is not loaded")
		c.Await("module is not loaded", "describe", "pods", namespace).Has("GPUNotReady").Lacks("503")
		c.Await("true", "get", "nodes", "--label-columns=nvidia.com/gpu.present")
		c.nodeYAML().Has(startupTaint)

		c.Kernel.Load(node.Version)
		c.awaitGPUReady("True Ready")
		c.Await("[other]", "get", "node/node", "--output=jsonpath=[{.spec.taints[*].key}]")
		c.Await("Simulated-GPU", "get", "nodes", "--label-columns=nvidia.com/gpu.product,nvidia.com/gpu.family").Has("theirs")
		held := map[string]int{gpu0: 0, gpu1: 1}[c.hold(holder("victim", 1))]
		c.status().OK("Ready: driver "+node.Version, "victim")

		// One GPU fails under a pod.
		c.Kernel.Xid(1-held, 31)
		c.Kernel.Xid(held, 79)
		c.awaitGPUReady("True SomeGPUsFaulty").Has("Xid 79", node.BusID(held)).Lacks(node.BusID(1 - held))
		c.Await("GPUFailed", "describe", "node/node").Has("fallen off the bus")
		c.Await("GPUFailed", "describe", "pod/victim").Has("Xid 79").Lacks("python3")
		c.AwaitResource("gpu", 1)
		c.Kubectl("delete", "pod", "victim").OK()
		c.Kernel.Restart(held)
		c.awaitGPUReady("True Ready")
		c.Await("GPURecovered", "describe", "node/node")

		reload := func(version string) func() { return func() { c.Kernel.Unload(); c.Kernel.Load(version) } }
		for i, fault := range []struct {
			reason, says string
			cause, cure  func()
		}{
			{"NoHealthyGPU", "Xid 119", func() { c.Kernel.Xid(0, 119); c.Kernel.Xid(1, 48) }, reload(node.Version)},
			{"NoUVM", "nvidia_uvm", func() { c.Kernel.SetUVM(0) }, func() { c.Kernel.SetUVM(490) }},
			{"DriverUnusable", "reboot the node", reload(node.NewerVersion), reload(node.Version)},
			{"FabricNotReady", "fabric manager", func() { c.Kernel.SteerNVML("fabric 2"); reload(node.Version)() }, func() { c.Kernel.SteerNVML("fabric 3") }},
			{"NoModule", "not loaded", c.Kernel.Unload, func() { c.Kernel.Load(node.Version) }},
		} {
			fault.cause()
			c.awaitGPUReady("False " + fault.reason).Has(fault.says)
			c.AwaitResource("gpu", 0)
			name := fmt.Sprint("kept-away-", i)
			c.start(pod{name: name, gpus: 2, script: "cuda-check"})
			c.awaitWaiting(name, "Insufficient nvidia.com/gpu")
			c.awaitEvent("node", fault.says)
			c.nodeYAML().Has("gpu.product: Simulated-GPU")
			fault.cure()
			c.awaitGPUReady("True Ready")
			c.finish(name)
		}

		c.Kubectl("label", "node/node", "nri-nvidia-driver/chart=skip").OK()
		c.awaitGPUReady("Unknown PluginStopped")
		c.Kubectl("label", "node/node", "nri-nvidia-driver/chart-").OK()
		c.awaitGPUReady("True Ready")
		c.Kubectl("taint", "node", "node", "dedicated=gpu:NoSchedule").OK()
		c.Helm("uninstall", "nri-nvidia-driver", "--timeout=60s").OK()
		c.nodeYAML().Has("nvidia.com/gpu.family: theirs").Lacks("GPUReady", "gpu.present", "cuda.", "nri-nvidia-driver/written")
		c.Kubectl("get", "roles,clusterroles,clusterrolebindings,validatingadmissionpolicies,jobs", namespace).OK().Lacks("nri-nvidia-driver")
	})
}

func TestPolicyConfinesOurRightsToOurOwnKeysOnOurOwnNode(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.Install("--set=nodeStatus.startupTaint=" + startupTaint)
		c.awaitGPUReady("True Ready")
		c.nodeYAML().Lacks("nvidia.com/")
		c.Apply("{apiVersion: v1, kind: Node, metadata: {name: other}}")
		c.Kubectl("taint", "node", "node", "theirs=x:PreferNoSchedule").OK()
		patch := func(name, text string) node.Result {
			args := []string{"patch", "node/" + name, "--patch=" + text}
			if strings.HasPrefix(text, "status") {
				args = append(args, "--subresource=status")
			}
			return c.withPluginsToken(args...)
		}
		// kubectl reads an object before it patches it.
		c.Kubectl("create", "clusterrole", "reader", "--verb=get", "--resource=nodes,nodes/status").OK()
		c.Kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", "--serviceaccount=nri-nvidia-driver:nri-nvidia-driver").OK()

		const ourLabel, ourCondition = `metadata: {labels: {nvidia.com/mig-1g.5gb.count: "7"}}`, `status: {conditions: [{type: GPUReady, status: "False"}]}`
		for _, allowed := range []string{ourLabel, ourCondition} {
			c.Eventually("the right", func() bool { return patch("node", allowed).Code == 0 })
			patch("other", allowed).Fails("only the Node on which it runs")
		}
		for text, want := range map[string]string{
			`metadata: {labels: {node-role.kubernetes.io/control-plane: ""}}`:                      "its own labels",
			`metadata: {labels: {kubernetes.io/os: null}}`:                                         "its own labels",
			`metadata: {labels: {nvidia.com/mig.config: all-1g.5gb}}`:                              "its own labels",
			`metadata: {annotations: {other: x}}`:                                                  "its own labels",
			`metadata: {finalizers: [example.com/x]}`:                                              "its own labels",
			`metadata: {ownerReferences: [{apiVersion: v1, kind: Node, name: gone, uid: gone}]}`:   "its own labels",
			`spec: {unschedulable: true}`:                                                          "only to lift",
			`spec: {taints: []}`:                                                                   "only to lift",
			`spec: {taints: [{key: ` + startupTaint + `, effect: NoExecute}]}`:                     "only to lift",
			`status: {conditions: [{type: Ready, status: "False"}]}`:                               "only the GPUReady",
			`status: {conditions: [{type: Other, status: "True"}]}`:                                "only the GPUReady",
			`status: {capacity: {nvidia.com/gpu: "99"}}`:                                           "only the GPUReady",
			"status: {}\nmetadata: {labels: {node-role.kubernetes.io/control-plane: by-status}}\n": "its own labels",
		} {
			patch("node", text).Fails(want)
		}

		// What another has changed is put right, and what is turned off does not stay true.
		c.awaitGPUReady("True Ready")
		c.change("--set=nodeStatus.enabled=false,nodeStatus.startupTaint=")
		c.nodeYAML().Lacks("GPUReady")
		c.Helm("rollback", "nri-nvidia-driver").OK()
		c.awaitGPUReady("True Ready")
		c.Helm("rollback", "nri-nvidia-driver", "2").OK()
		c.nodeYAML().Lacks("GPUReady")
		c.Helm("template", chart, "--kube-version=1.29.0").OK().Lacks("nodes/status", "deletecollection", "AdmissionPolicy")
		c.Helm("template", chart, "--kube-version=1.29.0", "--set=nodeStatus.labels=true").Fails("1.30")
	})
}

func TestBrokenNodeLetsAnUpgradePassAndABrokenReleaseDoesNot(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		// No container and no allocation waits for an API server that does not answer us.
		c.CutOff.Store(true)
		c.Install(allotting)
		c.run(pod{name: "unheard", gpus: 1, script: "cuda-check"})
		c.nodeYAML().Lacks("GPUReady")
		c.CutOff.Store(false)
		c.awaitGPUReady("True Ready")

		good := c.Kubectl("get", "pods", namespace, "--output=name").OK().Output
		for setting, cause := range map[string]string{"nriSocket=/run/wrong.sock": "wrong.sock", "cdiDir=/run/unread": "/run/unread", "driverRoots={/nope}": "/nope"} {
			c.Helm("upgrade", "nri-nvidia-driver", chart, allotting, "--set="+setting).OK()
			c.Eventually("the probe's cause", func() bool {
				events := c.Kubectl("get", "events", namespace, "--field-selector=reason=Unhealthy").Lacks("503").Output
				return strings.Contains(events, cause)
			})
			c.Kubectl("rollout", "status", namespace, "daemonset/nri-nvidia-driver", "--watch=false").Lacks("successfully")
			c.Kubectl("get", "pods", namespace, "--output=name").OK(strings.TrimSpace(good))
		}

		c.Kernel.Unload()
		c.Kernel.Load(node.NewerVersion)
		c.awaitGPUReady("False DriverUnusable")
		c.Helm("upgrade", "nri-nvidia-driver", chart, allotting, "--set=logFormat=json", "--wait", "--timeout=90s").OK()
		c.AwaitPlugin()
		c.Await("reboot the node", "describe", "pods", namespace).Lacks("503")
		c.awaitGPUReady("False DriverUnusable")
		c.Kubectl(eventsOf("node")...).OK().Lacks("PluginStopped")
	})
}

func TestInstanceThatCanWriteTheNodeDoesAndTellsPodsOfEarlierFaults(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.Write("/tmp/unusable", "")
		c.Plugin = c.StartPlugin("--kubeconfig=/tmp/unusable")
		c.hold(pod{name: "early", privileged: true, env: map[string]string{"NVIDIA_VISIBLE_DEVICES": gpu0}}.recording())
		c.Kernel.Xid(0, 79)
		c.Install()
		c.awaitGPUReady("True SomeGPUsFaulty")
		c.awaitEvent("early", "GPUFailed")

		// A card that leaves the bus altogether is not made well by that.
		c.Must(os.RemoveAll(path.Dir(node.Information(0))))
		c.Await("has left the bus", "get", "node/node", ofGPUReady).Has("SomeGPUsFaulty")
		c.Kernel.Unload()
		c.Kernel.Load(node.Version)
		c.awaitGPUReady("True Ready")
	})
}
