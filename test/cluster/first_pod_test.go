//go:build node

package cluster

import (
	"os/exec"
	"strings"
	"testing"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

const registry = node.RegistryAddress + "/team"

// publish leaves our image in the registry alone, and returns its digest.
func (c cluster) publish() string {
	c.StartRegistry(node.Repo, "/var/lib/registry")
	publish := exec.Command(node.Tools+"/programs/release", "publish", registry)
	publish.Dir = node.Repo
	_, digest, _ := strings.Cut(strings.Fields(c.Finish(publish).OK().Output)[0], "@")
	c.Ctr("images", "remove", "--sync", c.OwnImage()).OK()
	return digest
}

// asNewUser runs body on a cluster that has nothing of ours, for somebody who has the release in a registry.
func asNewUser(t *testing.T, config node.Config, body func(c cluster)) {
	config.Needs = append(config.Needs, "registry")
	test(t, config, func(c cluster) {
		c.publish()
		c.ImportAs("docker.io/library/debian:stable-slim", node.TestImage, node.Tools+"/roots/image")
		c.Kubectl("delete", "namespace", "nri-nvidia-driver").OK()
		body(c)
	})
}

func (c cluster) shell(commands ...string) node.Result {
	c.Helper()
	return c.Command(node.Tools+"/roots/image/usr/bin/sh", "-ec",
		"PATH="+kube.Bin+" REGISTRY="+registry+"\n"+kube.OfflineHelm(kube.NoExporter)+strings.Join(commands, "\n"))
}

func (c cluster) helmTest() node.Result { return c.shell(c.HelmTest()) }

func (c cluster) runFirstPod() {
	c.Helper()
	_, run := c.FirstPod()
	c.requireOne("GPU-", c.shell(run).OK())
}

func TestREADMELeadsToAGPUPodToSharingAndToTheCauseOnABrokenNode(t *testing.T) {
	oneGPU := func(n *node.Node) { n.Kernel.Unload(); n.Kernel.GPUs = 1; n.Kernel.Load(node.Version) }
	asNewUser(t, node.Config{NRIOff: true, Prepare: oneGPU}, func(c cluster) {
		c.requireOne("GPU-", c.shell(c.Block("README.md", "kubectl run")).OK("helm test nri-nvidia-driver"))
		c.helmTest().OK("each node that can run CUDA offers its GPUs", "(UUID: GPU-", "nvidia.com/gpu from us: 1 healthy").Lacks("WARN", "FAIL")

		// A reader is slower than the kubelet is to forget the test's pods.
		c.Await("No container holds", "exec", namespace, "daemonset/nri-nvidia-driver", "--", "nri-nvidia-driver", "status")
		const guide = "docs/gpus.md"
		share := c.Block("README.md", "replicas=4")
		if c.Block(guide, "replicas=4") != share {
			t.Error("the README and the guide share a card differently")
		}
		shown := c.shell(share, strings.Replace(c.Block(guide, "kind: Deployment"), "POD", "daemonset/nri-nvidia-driver", 1)).OK().Output
		if strings.Count(shown, " shared-") != 4 {
			t.Errorf("want four pods on the card:\n%s", shown)
		}
		c.Kubectl("delete", "deployment", "shared").OK()

		c.Kernel.Unload()
		c.Kernel.Load(node.NewerVersion)
		c.Kubectl("wait", "node/node", "--for=condition=GPUReady=false").OK()
		c.shell(c.Block("README.md", "doctor --cluster")).Fails("node is DriverUnusable", "module is version "+node.NewerVersion, "reboot the node")
	})
}
