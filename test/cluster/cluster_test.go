//go:build node

// Package cluster tests the chart and the image on a real etcd, API server,
// controller manager, scheduler and kubelet, all inside one simulated node.
package cluster

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

const (
	chart     = node.Repo + "/deployments/helm/nri-nvidia-driver"
	namespace = "--namespace=nri-nvidia-driver"
	// nodeAddress is on the loopback device of the node's own network namespace.
	nodeAddress = "10.0.0.1"
)

// With these the kubelet changes nothing on the machine under the node.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://` + node.Socket + `
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
protectKernelDefaults: true
failSwapOn: false
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
nodeStatusUpdateFrequency: 1s
volumePluginDir: /var/lib/kubelet/volume-plugins
`

var kubeletSysctls = map[string]string{
	"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
	"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
}

type cluster struct {
	*kube.Cluster
	*control
}

// control is what a test may stop and start.
type control struct{ kubelet *node.Process }

// test runs body on a cluster of one node, with our image loaded and nothing installed.
func test(t *testing.T, config node.Config, body func(c cluster)) {
	config.NoPlugin, config.Runtime, config.Needs = true, "runc", append(config.Needs, "conda", "device-plugin")
	node.Test(t, config, func(n *node.Node) {
		// Make no pod through CRI: the kubelet kills any that is not its own.
		prepareNode(n)
		c := cluster{kube.Start(n, []string{"--cert-dir=/tmp/certs", "--advertise-address=" + nodeAddress},
			[]string{"--root-ca-file=/tmp/certs/apiserver.crt"}), &control{}}
		c.startKubelet()
		c.Import(node.Repo+"/dist/nri-nvidia-driver.tar", c.ownImage())
		c.AwaitNode()
		c.Kubectl("apply", "-f", node.Repo+"/deployments/namespace.yaml").OK()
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

func (c cluster) ownImage() string { return "localhost/nri-nvidia-driver:" + c.OwnVersion() }

func prepareNode(n *node.Node) {
	for name, value := range kubeletSysctls {
		n.Write("/tmp/sysctl/"+name, value)
		n.Must(unix.Mount("/tmp/sysctl/"+name, "/proc/sys/"+name, "", unix.MS_BIND, ""))
	}
	if node.Exists("/sys/module/nvidia") {
		n.Kernel.LoadGraphics()
	}
	n.Mknod("/dev/kmsg", 1, 11, 0o444)

	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	n.Must(err)
	defer unix.Close(socket)
	for i, address := range []string{nodeAddress, kube.ServiceAddress} {
		request, err := unix.NewIfreq(fmt.Sprint("lo:", i))
		n.Must(err)
		n.Must(request.SetInet4Addr(net.ParseIP(address).To4()))
		n.Must(unix.IoctlIfreq(socket, unix.SIOCSIFADDR, request))
		n.Must(request.SetInet4Addr([]byte{255, 255, 255, 255}))
		n.Must(unix.IoctlIfreq(socket, unix.SIOCSIFNETMASK, request))
	}

	n.Write("/tmp/kubelet.yaml", kubeletConfig)
}

func (c cluster) startKubelet() {
	c.kubelet = c.Spawn(kube.Bin+"kubelet", "--kubeconfig="+kube.Kubeconfig, "--config=/tmp/kubelet.yaml", "--node-ip="+nodeAddress)
}

func (c cluster) helm(args ...string) node.Result {
	return c.Command(kube.Bin+"helm", append(args, namespace)...)
}

// install installs the chart, by default with its own values.
func (c cluster) install(flags ...string) {
	c.Helper()
	c.helm(append([]string{"install", "nri-nvidia-driver", chart}, flags...)...).OK()
	c.awaitPlugin()
}

func (c cluster) awaitPlugin() {
	c.Helper()
	c.Eventually("the plugin's pod", c.pluginSettled)
}

// pluginSettled reports whether the rollout is over and one ready pod is left.
func (c cluster) pluginSettled() bool {
	rollout := c.Kubectl("rollout", "status", namespace, "daemonset/nri-nvidia-driver", "--watch=false")
	return strings.Contains(rollout.Output, "successfully rolled out") &&
		c.Kubectl("get", "pods", namespace, "--output=jsonpath={range .items[*]}[{.status.containerStatuses[0].ready}]{end}").Output == "[true]"
}
