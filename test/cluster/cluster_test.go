//go:build node

// Package cluster tests the chart and the image on a real etcd, API server,
// controller manager, scheduler and kubelet, all inside one simulated node.
package cluster

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

const (
	bin       = node.Tools + "/conda/bin/"
	chart     = node.Repo + "/deployments/helm/nri-nvidia-driver"
	namespace = "--namespace=nri-nvidia-driver"
	// These are on the loopback device of the node's own network namespace.
	nodeAddress, serviceAddress = "10.0.0.1", "10.96.0.1"
)

const kubeconfig = `{apiVersion: v1, kind: Config, current-context: test,
  clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}],
  users: [{name: test, user: {token: test}}], contexts: [{name: test, context: {cluster: test, user: test}}]}`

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
	*node.Node
	*control
}

// control is what a test may stop and start.
type control struct {
	kubelet *node.Process
	// cutOff makes the API server's service swallow new connections.
	cutOff atomic.Bool
	// features are the labels of NVIDIA's feature discovery that the node has.
	features string
}

// test runs body on a cluster of one node, with our image loaded and nothing installed.
func test(t *testing.T, config node.Config, body func(c cluster)) {
	config.NoPlugin, config.Runtime, config.Needs = true, "runc", append(config.Needs, "conda", "device-plugin")
	node.Test(t, config, func(n *node.Node) {
		// Make no pod through CRI: the kubelet kills any that is not its own.
		c := cluster{n, &control{}}
		c.prepareNode()
		c.startControlPlane()
		c.Import(node.Repo+"/dist/nri-nvidia-driver.tar", c.ownImage())
		c.await("True", "get", "node/node", `--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}`)
		c.await("default", "get", "serviceaccount/default", "--output=name")
		c.kubectl("apply", "-f", node.Repo+"/deployments/namespace.yaml").OK()
		defer func() {
			if t.Failed() {
				t.Log(c.kubectl("get", "pods,events", "--all-namespaces").Output, c.kubectl("logs", namespace, "daemonset/nri-nvidia-driver").Output,
					c.kubectl("logs", "device-plugin", "--tail=20").Output)
				c.logPods(inOperator)
				c.logPods(inDRA)
			}
		}()
		body(c)
	})
}

func (c cluster) ownImage() string { return "localhost/nri-nvidia-driver:" + c.OwnVersion() }

func (c cluster) prepareNode() {
	for name, value := range kubeletSysctls {
		c.Write("/tmp/sysctl/"+name, value)
		c.Must(unix.Mount("/tmp/sysctl/"+name, "/proc/sys/"+name, "", unix.MS_BIND, ""))
	}
	c.Mknod("/dev/kmsg", 1, 11, 0o444)

	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	c.Must(err)
	defer unix.Close(socket)
	for i, address := range []string{nodeAddress, serviceAddress} {
		request, err := unix.NewIfreq(fmt.Sprint("lo:", i))
		c.Must(err)
		c.Must(request.SetInet4Addr(net.ParseIP(address).To4()))
		c.Must(unix.IoctlIfreq(socket, unix.SIOCSIFADDR, request))
		c.Must(request.SetInet4Addr([]byte{255, 255, 255, 255}))
		c.Must(unix.IoctlIfreq(socket, unix.SIOCSIFNETMASK, request))
	}

	key, err := rsa.GenerateKey(rand.Reader, 2048)
	c.Must(err)
	c.Write("/tmp/key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	c.Write("/tmp/tokens.csv", "test,test,1,system:masters\n")
	c.Write("/tmp/kubeconfig", kubeconfig)
	c.Write("/tmp/kubelet.yaml", kubeletConfig)
	c.Must(os.Setenv("KUBECONFIG", "/tmp/kubeconfig"))
	c.Must(os.Setenv("HOME", "/tmp"))
}

func (c cluster) startControlPlane() {
	c.Spawn(bin+"etcd", "--data-dir=/tmp/etcd", "--log-level=error", "--logger=zap")
	c.Spawn(bin+"kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=/tmp/certs", "--token-auth-file=/tmp/tokens.csv",
		"--advertise-address="+nodeAddress, "--service-cluster-ip-range=10.96.0.0/24", "--allow-privileged", "--service-account-issuer=test",
		"--authorization-mode=RBAC", "--service-account-key-file=/tmp/key.pem", "--service-account-signing-key-file=/tmp/key.pem")
	c.await("ok", "get", "--raw=/readyz")
	c.forwardService()
	flags := []string{"--kubeconfig=/tmp/kubeconfig", "--leader-elect=false", "--secure-port=0"}
	c.Spawn(bin+"kube-scheduler", flags...)
	c.Spawn(bin+"kube-controller-manager", append(flags, "--root-ca-file=/tmp/certs/apiserver.crt")...)
	c.startKubelet()
}

func (c cluster) startKubelet() {
	c.kubelet = c.Spawn(bin+"kubelet", "--kubeconfig=/tmp/kubeconfig", "--config=/tmp/kubelet.yaml", "--node-ip="+nodeAddress)
}

// forwardService does the one job of kube-proxy that we need.
func (c cluster) forwardService() {
	listener, err := net.Listen("tcp", serviceAddress+":443")
	c.Must(err)
	go func() {
		for pod, err := listener.Accept(); err == nil; pod, err = listener.Accept() {
			if c.cutOff.Load() {
				go io.Copy(io.Discard, pod) //nolint:errcheck // it ends with the connection
			} else if server, err := net.Dial("tcp", "127.0.0.1:6443"); err == nil {
				go func() { _, _ = io.Copy(server, pod); server.Close() }()
				go func() { _, _ = io.Copy(pod, server); pod.Close() }()
			}
		}
	}()
}

func (c cluster) kubectl(args ...string) node.Result { return c.Command(bin+"kubectl", args...) }

func (c cluster) helm(args ...string) node.Result {
	return c.Command(bin+"helm", append(args, namespace)...)
}

// await repeats a kubectl command until it succeeds and prints some text.
func (c cluster) await(text string, args ...string) (result node.Result) {
	c.Helper()
	c.Eventually(text+" from kubectl "+strings.Join(args, " "), func() bool {
		result = c.kubectl(args...)
		return result.Code == 0 && strings.Contains(result.Output, text)
	})
	return result
}

func (c cluster) apply(manifest string) {
	c.Helper()
	c.Write("/tmp/manifest.yaml", manifest)
	c.kubectl("apply", "-f", "/tmp/manifest.yaml").OK()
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
	rollout := c.kubectl("rollout", "status", namespace, "daemonset/nri-nvidia-driver", "--watch=false")
	return strings.Contains(rollout.Output, "successfully rolled out") &&
		c.kubectl("get", "pods", namespace, "--output=jsonpath={range .items[*]}[{.status.containerStatuses[0].ready}]{end}").Output == "[true]"
}
