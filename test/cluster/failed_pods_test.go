//go:build node

package cluster

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"nri-nvidia-driver/test/node"
)

// fail does to a pod what a kubelet does while its node shuts down. That takes systemd, so only the test on Talos has the real thing.
func (c cluster) fail(pod string) {
	c.Helper()
	c.Kubectl("patch", namespace, pod, "--subresource=status", "--patch=status: {phase: Failed, reason: NodeShutdown}").OK()
}

func (c cluster) livePlugin() string {
	return strings.TrimSpace(c.Await("pod/", "get", "pods", namespace, "--field-selector=status.phase!=Failed,spec.nodeName=node", "--output=name").Output)
}

// withPluginsToken runs kubectl with the rights of the plugin's pod.
func (c cluster) withPluginsToken(args ...string) node.Result {
	token := c.Read(c.Glob("/var/lib/kubelet/pods/*/volumes/*/*/token")[0])
	return c.Kubectl(append(args, "--kubeconfig=/dev/null", "--server=https://127.0.0.1:6443", "--insecure-skip-tls-verify", "--token="+token)...)
}

func TestDaemonSetIsReadyAfterAShutdownAndMayDeleteOnlyItsOwnFailedPods(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.Install()
		c.Kubelet.Stop(syscall.SIGKILL)
		// Kubernetes would take an hour to delete this many.
		for range 14 {
			c.fail(c.livePlugin())
		}
		c.Apply("{apiVersion: v1, kind: Node, metadata: {name: other, labels: {nri-nvidia-driver/chart: skip}}}")
		// With an owner, the DaemonSet does not adopt them.
		owner := c.Kubectl("get", "node/other", "--output=jsonpath={.metadata.uid}").OK().Output
		for _, p := range []struct{ name, app, node string }{{"elsewhere", "nri-nvidia-driver", "other"}, {"foreign", "theirs", "node"}} {
			c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: nri-nvidia-driver,
  labels: {app.kubernetes.io/name: %s, app.kubernetes.io/instance: nri-nvidia-driver},
  ownerReferences: [{apiVersion: v1, kind: Node, name: other, uid: %q, controller: true}]},
  spec: {nodeName: %s, automountServiceAccountToken: false, containers: [{name: c, image: none}]}}`, p.name, p.app, owner, p.node))
			c.fail("pod/" + p.name)
		}

		// The first attempts fail, as they may at a boot.
		c.CutOff.Store(true)
		c.StartKubelet()
		c.Await("cannot delete our failed pods", "logs", namespace, c.livePlugin())
		c.CutOff.Store(false)
		c.Await("[elsewhere foreign]", "get", "pods", namespace, "--field-selector=status.phase=Failed", "--output=jsonpath=[{.items[*].metadata.name}]")
		c.Await("[1]", "get", "daemonset/nri-nvidia-driver", namespace, "--output=jsonpath=[{.status.numberReady}]")

		const pods = "--raw=/api/v1/namespaces/nri-nvidia-driver/pods?fieldSelector="
		for _, selector := range []string{"metadata.name=elsewhere", "metadata.name=foreign", "status.phase=Running"} {
			c.withPluginsToken("delete", pods+selector).Fails("only its own failed pods")
		}

		// The policy takes no right away that the account was given in another namespace.
		c.Apply("{apiVersion: v1, kind: Pod, metadata: {name: theirs}, spec: {nodeName: other, containers: [{name: c, image: none}]}}")
		const outside = "--raw=/api/v1/namespaces/default/pods"
		c.withPluginsToken("delete", outside).Fails("Forbidden")
		c.Kubectl("create", "role", "deleter", "--verb=deletecollection", "--resource=pods").OK()
		c.Kubectl("create", "rolebinding", "deleter", "--role=deleter", "--serviceaccount=nri-nvidia-driver:nri-nvidia-driver").OK()
		c.Eventually("the right", func() bool { return c.withPluginsToken("delete", outside).Code == 0 })
	})
}
