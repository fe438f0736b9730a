//go:build node

package cluster

import (
	"os"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

// hostState is all that the plugin may make on the node.
func (c cluster) hostState() []string {
	return slices.Sorted(slices.Values(append(c.Mounts(), c.Glob("/dev/*", "/dev/*/*", "/run/nv*", "/run/nri-*", "/run/cdi/*")...)))
}

func (c cluster) requireState(want []string) {
	c.Helper()
	if now := c.hostState(); !slices.Equal(now, want) {
		c.Fatalf("the node went from\n%v\nto\n%v", want, now)
	}
}

// startRunning starts the pod "running", which ends if it ever loses its driver.
func (c cluster) startRunning() {
	c.Helper()
	c.start(pod{name: "running", node: "node", privileged: true, env: allGPUs, script: "while nvidia-smi >/dev/null; do echo fine; sleep 0.2; done; exit 1"})
	c.Await("fine", "logs", "running")
}

func (c cluster) validate(name string) {
	c.Helper()
	c.run(pod{name: name, privileged: true, env: allGPUs, script: "nvidia-smi; grep -c libcuda /proc/mounts"}).Has(gpu0, "\n1\n")
}

func TestInstallFromARegistryWithNoCheckout(t *testing.T) {
	test(t, node.Config{Needs: []string{"registry"}}, func(c cluster) {
		digest := c.publish()
		published := []string{"nri-nvidia-driver", "oci://" + registry + "/charts/nri-nvidia-driver", "--plain-http"}
		c.Helm(append([]string{"install"}, published...)...).OK()
		c.AwaitPlugin()
		c.validate("by-tag")

		c.Kubectl("create", "serviceaccount", namespace, "mine").OK()
		c.Helm(append([]string{"upgrade", "--set=image.digest=" + digest + ",image.tag=no-such-tag,serviceAccount.create=false,serviceAccount.name=mine",
			"--set=updateStrategy.rollingUpdate.maxUnavailable=1"}, published...)...).OK()
		c.AwaitPlugin()
		c.Kubectl("get", "pods", namespace, "--output=jsonpath={.items[*].spec.serviceAccountName} {.items[*].spec.containers[0].image}").OK("mine "+registry, "@"+digest)
		c.validate("by-digest")
		c.run(pod{name: "tenant", env: allGPUs, script: "true"})
		c.awaitEvent("tenant", "GPUNotGranted")

		c.Helm(append([]string{"upgrade", "--reuse-values", "--set=updateStrategy.type=OnDelete"}, published...)...).OK()
		c.Kubectl("get", "daemonset/nri-nvidia-driver", namespace, "--output=jsonpath={.spec.updateStrategy.type}").OK("OnDelete")

		const required = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"
		for setting, cause := range map[string]string{
			required + ".matchExpressions[0].key=gpu": "nodeSelectorTerms", "serviceAccount.name=default": "set serviceAccount.name",
			"updateStrategy.rollingUpdate.maxSurge=150%": "maxSurge", "image.digest=1234": "digest", "serviceAccount.create=false": "set serviceAccount.name", "updateStrategy.type=Recreate": "OnDelete",
			"updateStrategy.rollingUpdate.maxSurge=0": "exactly one", "updateStrategy.rollingUpdate.maxSurge=1,updateStrategy.rollingUpdate.maxUnavailable=1": "exactly one",
		} {
			c.Helm("template", chart, "--set="+setting).Fails(cause)
		}
		c.Helm("template", chart, "--set=serviceAccount.annotations.a=b").OK(`annotations: {"a":"b"}`)
		c.Helm("template", chart, "--set=enabled=true,kubernetesAPI=false,serviceAccount.create=false").OK(`serviceAccountName: "default"`)
		c.Helm("template", chart, "--set=image.tag=old@sha256:00,image.digest="+digest).OK(":old@" + digest + `"`)
		c.Helm("template", chart, "--set-json="+required+".nodeSelectorTerms=[{}]").OK(`"nodeSelectorTerms":[{}]`)
	})
}

func TestOneNodeIsRetiredAndCleanedWhileOthersRun(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		// It has no kubelet, so its pod only exists.
		c.Apply("{apiVersion: v1, kind: Node, metadata: {name: other, labels: {kubernetes.io/os: linux}}}")
		plugins := func() string {
			return c.Kubectl("get", "pods", namespace, "--selector=app.kubernetes.io/name=nri-nvidia-driver", "--output=name").OK().Output
		}
		awaitReady := func() {
			c.Await("=true", "get", "pods", namespace, "--selector=app.kubernetes.io/name=nri-nvidia-driver", "--field-selector=spec.nodeName=node",
				"--output=jsonpath=ready={.items[*].status.containerStatuses[0].ready}")
		}
		bare := c.hostState()
		c.Helm("install", "nri-nvidia-driver", chart, `--set-json=affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
			{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node"]}]},
			{"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}]}}}`).OK()
		awaitReady()
		c.startRunning()
		both := plugins()

		c.Kubectl("label", "node/node", "nri-nvidia-driver/chart=cleanup").OK()
		c.Kubectl("wait", namespace, "daemonset/nri-nvidia-driver-cleanup", "--for=jsonpath={.status.numberReady}=1", "--timeout=5m").OK()
		c.requireState(bare)
		c.Kubectl("exec", "running", "--", "cuda-check").OK("CUDA works")
		c.Eventually("only the other node's pod to be left", func() bool { left := plugins(); return strings.Count(left, "\n") == 1 && strings.Contains(both, left) })

		c.Kubectl("label", "node/node", "nri-nvidia-driver/chart-").OK()
		awaitReady()
		c.run(pod{name: "again", node: "node", privileged: true, env: allGPUs, script: "nvidia-smi"}).Has(gpu0)
	})
}

func TestMovingBetweenTheTalosExtensionAndTheChartMissesNothing(t *testing.T) {
	test(t, node.StockTalos(), func(c cluster) {
		c.AddTalosExtension()
		c.validate("extension")
		c.startRunning()
		c.Containerd.Await("NVML has answered")
		// The manual's way to run doctor on a host with no shell.
		c.Kubectl("debug", "node/node", "--namespace=kube-system", "--profile=sysadmin", "--image="+c.OwnImage(), "--", "nri-nvidia-driver", "doctor", "--host-root=/host").OK()
		debugger := strings.TrimSpace(c.Kubectl("get", "pods", "--namespace=kube-system", "--output=name").OK().Output)
		c.lacksOnlyAnAllocator(c.Await("selinux", "logs", "--namespace=kube-system", debugger).Has("plugin is registered"))
		alone := c.hostState()

		c.Helm("install", "nri-nvidia-driver", chart).OK()
		c.runValidatorsUntil("the chart's pod", c.PluginSettled)
		c.validate("both")
		c.lacksOnlyAnAllocator(c.doctor())
		c.requireState(alone)

		// To the extension.
		c.Kubectl("label", "node/node", "nri-nvidia-driver/chart=skip").OK()
		c.Await("[]", "get", "pods", namespace, "--output=jsonpath={.items}")
		c.validate("extension-again")
		c.requireState(alone)

		// To the chart.
		c.Kubectl("label", "node/node", "nri-nvidia-driver/chart-").OK()
		c.AwaitPlugin()
		c.Change(func() { c.Must(os.RemoveAll("/usr/local/libexec/nri")) })
		c.RestartContainerd()
		c.Eventually("the chart's pod to connect again", func() bool { return c.doctor().Code == 0 })
		c.validate("chart")
		c.requireState(alone)
		c.Kubectl("exec", "running", "--", "cuda-check").OK("CUDA works")
	})
}
