//go:build node

package cluster

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

// shutDown also forgets the starts of the pods.
func (c cluster) shutDown() {
	c.CutPower()
	c.Must(os.RemoveAll(startsDir))
}

func TestOperatorAndEveryGPUPodAreBackAfterANodeStart(t *testing.T) {
	test(t, kube.WithOperator(node.Talos113, func(n *node.Node) { n.Ldconfig(node.Talos113.Lib) }), func(c cluster) {
		c.LoadOperands(c.ImportAs)
		c.Install()
		c.SetOperator(kube.NoExporter)
		c.AwaitPolicy()
		c.Kubectl("patch", namespace, "daemonset/nri-nvidia-driver", "--patch=spec: {template: {spec: {initContainers: ["+delayContainer("plugin")+"]}}}").OK()
		c.AwaitPlugin()

		optedIn := func(name, policy string) pod {
			return pod{name: name, policy: policy, privileged: true, env: allGPUs, restartMissed: "true"}.recording()
		}
		withSidecar := gpuPod("with-sidecar", "Always")
		withSidecar.sidecar = record("sidecar")
		restartable := []pod{gpuPod("always", "Always"), gpuPod("on-failure", "OnFailure"), optedIn("opted-in", "OnFailure"), withSidecar}
		others := []pod{pod{name: "plain", policy: "Always"}.recording(), pod{name: "tenant", policy: "Always", env: allGPUs}.recording(),
			pod{name: "bystander", policy: "Always", privileged: true, env: allGPUs}.recording()}
		for _, p := range slices.Concat(restartable, others) {
			p.delayed = true
			c.start(p)
			c.Eventually(p.name, func() bool { return starts(p.name) != "" })
		}

		random, outcomes := rand.New(rand.NewPCG(1, 2)), map[string]int{}
		var slowest time.Duration
		var largest float64
		for round := range node.Soak(2) {
			c.shutDown()
			// These do not outlive a reboot, so each has its own. They come before the kubelet does.
			once := []pod{gpuPod(fmt.Sprint("never-", round), "Never"), optedIn(fmt.Sprint("never-opted-in-", round), "Never")}
			for _, p := range once {
				p.delayed = true
				c.start(p)
			}
			// The plugin comes after all the pods in one round, and among them in the next.
			delay := []float64{4, 0}[round%2] + random.Float64()*[]float64{6, 3}[round%2]
			c.Write("/run/delay/plugin", fmt.Sprintf("%.2f", delay))
			for _, p := range slices.Concat(restartable, once) {
				c.Write("/run/delay/"+p.name, fmt.Sprintf("%.2f", random.Float64()*3))
			}
			c.Kernel.Load(node.Version)
			c.StartContainerd()
			c.StartKubelet()

			c.Eventually("the plugin's process", func() bool { return len(c.Running("run")) > 0 })
			start := time.Now()
			for _, p := range restartable {
				c.Eventually(p.name+" to hold its driver", func() bool { return strings.HasSuffix(starts(p.name), "driver") })
			}
			took := time.Since(start)
			for _, p := range restartable {
				if outcomes["restartable, with the starts "+starts(p.name)]++; strings.Count(starts(p.name), "none") > 1 {
					t.Errorf("%s: %s", p.name, starts(p.name))
				}
			}
			for _, p := range once {
				outcomes["Never, "+c.servedOrReported(p.name)]++
				c.Kubectl("delete", "pod", p.name).OK()
			}
			c.AwaitPlugin()
			for _, name := range []string{"plain", "tenant", "sidecar"} {
				c.awaitStarts(name, "none")
			}
			c.awaitOperator(round)
			if started := starts("bystander"); started != "none" && started != "driver" {
				t.Errorf("the bystander's starts are %q", started)
			}
			memory := c.Mebibytes(c.Running("run")[0], "VmHWM")
			if t.Logf("delayed by %.1f s: all held their driver %.1f s after our start, and the operator was ready by %.1f s; %.1f MiB",
				delay, took.Seconds(), time.Since(start).Seconds(), memory); memory >= 40 {
				t.Error("that is over 40 MiB")
			}
			slowest, largest = max(slowest, took), max(largest, memory)
		}
		if t.Logf("at most %.1f s and %.1f MiB; %#v", slowest.Seconds(), largest, outcomes); outcomes["restartable, with the starts none driver"] == 0 {
			t.Error("no container was missed, so nothing was tested")
		}
	})
}

// awaitOperator does not take the API's word, which may be from before the node's start.
func (c cluster) awaitOperator(round int) {
	c.Helper()
	c.Within(kube.OperatorPatience, "the validator", func() bool { return node.Exists("/run/nvidia/validations/plugin-ready") })
	c.AwaitPolicy()
	c.AwaitResource("gpu", 2)
	name := fmt.Sprint("workload-", round)
	c.requireAllotted("GPU-", c.run(pod{name: name, gpus: 1, script: allotted}))
	c.Kubectl("delete", "pod", name).OK()
}

func (c cluster) servedOrReported(name string) (outcome string) {
	c.Helper()
	c.Eventually(name+" to be served or reported", func() bool {
		events := c.Kubectl(eventsOf(name)...).Output
		switch started := starts(name); {
		case started == "driver":
			outcome = "served"
		case started == "none" && strings.Contains(events, "its restart policy is Never"):
			outcome = "reported"
		case started == "" && strings.Contains(events, "refuses to start"):
			outcome = "refused"
		}
		return outcome != ""
	})
	return outcome
}
