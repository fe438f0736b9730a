//go:build node

// Package cluster tests the chart and the image on a real etcd, API server,
// controller manager, scheduler and kubelet, all inside one simulated node.
package cluster

import (
	"testing"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

const chart, namespace = kube.Chart, kube.InChart

type cluster struct{ *kube.Cluster }

// test runs body on a cluster of one node, with our image loaded and nothing installed.
func test(t *testing.T, config node.Config, body func(c cluster)) {
	config.NoPlugin, config.Runtime, config.Needs = true, "runc", append(config.Needs, "conda", "device-plugin")
	node.Test(t, config, func(n *node.Node) {
		c := cluster{kube.OnNode(n)}
		defer func() {
			if t.Failed() {
				t.Log(c.Kubectl("get", "pods,events", "--all-namespaces").Output, c.Kubectl("logs", namespace, "daemonset/nri-nvidia-driver").Output,
					c.Kubectl("logs", "device-plugin", "--tail=20").Output)
				c.LogPods(kube.InOperator)
				c.LogPods(inDRA)
			}
		}()
		body(c)
	})
}
