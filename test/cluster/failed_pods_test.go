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
			newest := c.Await("pod/", "get", "pods", namespace, "--field-selector=status.phase!=Failed,spec.nodeName=node", "--output=name")
			c.fail(strings.TrimSpace(newest.Output))
		}
		// The first attempts fail, as they may at a boot.
		c.CutOff.Store(true)
		c.StartKubelet()
		c.Await("true", "get", "pods", namespace, "--field-selector=status.phase=Running", "--output=jsonpath={.items[*].status.containerStatuses[0].ready}")
		c.CutOff.Store(false)
		c.AwaitPlugin()

		c.Apply("{apiVersion: v1, kind: Node, metadata: {name: other}}")
		for _, p := range []struct{ name, app, node string }{{"elsewhere", "nri-nvidia-driver", "other"}, {"foreign", "theirs", "node"}} {
			c.Apply(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: nri-nvidia-driver, labels: {app.kubernetes.io/name: %s}}, "+
				"spec: {nodeName: %s, automountServiceAccountToken: false, containers: [{name: c, image: none, imagePullPolicy: Never}]}}", p.name, p.app, p.node))
			c.fail("pod/" + p.name)
		}
		const pods = "--raw=/api/v1/namespaces/nri-nvidia-driver/pods?fieldSelector="
		for _, selector := range []string{"metadata.name=elsewhere", "metadata.name=foreign", "status.phase=Running"} {
			c.withPluginsToken("delete", pods+selector).Fails("only its own failed pods")
		}
		c.withPluginsToken("delete", "--raw=/api/v1/namespaces/default/pods").Fails("Forbidden")
	})
}
