package kube

// A cluster whose one node is the simulated one around this process.

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

const (
	Chart   = node.Repo + "/deployments/helm/nri-nvidia-driver"
	InChart = "--namespace=nri-nvidia-driver"
	// KubeletConfig is read at each StartKubelet.
	KubeletConfig = "/tmp/kubelet.yaml"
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

// OnNode makes a cluster of a node that has conda-forge's runc, with our image loaded and nothing installed.
// Make no pod through CRI there: the kubelet kills any that is not its own.
func OnNode(n *node.Node) *Cluster {
	prepareNode(n)
	c := Start(n, []string{"--cert-dir=/tmp/certs", "--advertise-address=" + nodeAddress}, []string{"--root-ca-file=/tmp/certs/apiserver.crt"})
	c.StartKubelet()
	c.Import(node.Repo+"/dist/nri-nvidia-driver.tar", c.OwnImage())
	c.AwaitNode()
	c.Kubectl("apply", "-f", node.Repo+"/deployments/namespace.yaml").OK()
	return c
}

func (c *Cluster) OwnImage() string { return "localhost/nri-nvidia-driver:" + c.OwnVersion() }

func prepareNode(n *node.Node) {
	for name, value := range kubeletSysctls {
		n.Write("/tmp/sysctl/"+name, value)
		n.Must(unix.Mount("/tmp/sysctl/"+name, "/proc/sys/"+name, "", unix.MS_BIND, ""))
	}
	if node.Exists("/sys/module/nvidia") {
		n.Kernel.LoadGraphics()
	}

	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	n.Must(err)
	defer unix.Close(socket)
	for i, address := range []string{nodeAddress, ServiceAddress} {
		request, err := unix.NewIfreq(fmt.Sprint("lo:", i))
		n.Must(err)
		n.Must(request.SetInet4Addr(net.ParseIP(address).To4()))
		n.Must(unix.IoctlIfreq(socket, unix.SIOCSIFADDR, request))
		n.Must(request.SetInet4Addr([]byte{255, 255, 255, 255}))
		n.Must(unix.IoctlIfreq(socket, unix.SIOCSIFNETMASK, request))
	}

	n.Write(KubeletConfig, kubeletConfig)
}

func (c *Cluster) StartKubelet() {
	c.Kubelet = c.Spawn(Bin+"kubelet", "--kubeconfig="+Kubeconfig, "--config="+KubeletConfig, "--node-ip="+nodeAddress)
}

// CutPower leaves what a power cut does: the disks, and the pods in the API.
func (c *Cluster) CutPower() {
	c.Kubelet.Stop(syscall.SIGKILL)
	if c.Plugin != nil && !c.Plugin.Ended() {
		c.Plugin.Stop(syscall.SIGKILL)
	}
	c.StopPods()
	c.Containerd.Stop(syscall.SIGKILL)
	c.Eventually("cleanup", func() bool { return c.Command(node.Binary, "cleanup").Code == 0 })
	if node.Exists("/sys/module/nvidia") {
		c.Kernel.Unload()
	}
	c.Must(os.RemoveAll("/run/nvidia/validations"))
}

func (c *Cluster) Helm(args ...string) node.Result {
	return c.Command(Bin+"helm", append(args, InChart)...)
}

// Install installs the chart, by default with its own values.
func (c *Cluster) Install(flags ...string) {
	c.Helper()
	c.Helm(append([]string{"install", "nri-nvidia-driver", Chart}, flags...)...).OK()
	c.AwaitPlugin()
}

// InstallSteered installs the device plugin in a pod that can see what the test tells the simulated NVML, and write what that is told.
func (c *Cluster) InstallSteered(flags ...string) {
	c.Helper()
	c.Helm(append([]string{"install", "nri-nvidia-driver", Chart, "--set=devicePlugin.enabled=true", "--set=nodeSelector.steered=x"}, flags...)...).OK()
	c.Kubectl("patch", InChart, "daemonset/nri-nvidia-driver", `--patch=spec: {template: {spec: {volumes: [{name: tmp, hostPath: {path: /tmp}}],
  containers: [{name: plugin, volumeMounts: [{name: tmp, mountPath: /tmp}]}]}}}`).OK()
	c.Kubectl("label", "node/node", "steered=x").OK()
	c.Await("1", "get", InChart, "daemonset/nri-nvidia-driver", "--output=jsonpath={.status.numberReady}")
}

func (c *Cluster) AwaitPlugin() {
	c.Helper()
	c.Eventually("the plugin's pod", c.PluginSettled)
}

// PluginSettled reports whether the rollout is over and one ready pod is left.
func (c *Cluster) PluginSettled() bool {
	rollout := c.Kubectl("rollout", "status", InChart, "daemonset/nri-nvidia-driver", "--watch=false")
	return strings.Contains(rollout.Output, "successfully rolled out") &&
		c.Kubectl("get", "pods", InChart, "--output=jsonpath={range .items[*]}[{.status.containerStatuses[0].ready}]{end}").Output == "[true]"
}
