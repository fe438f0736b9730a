// Package kube runs a real etcd, API server, controller manager and scheduler in a
// test's own namespaces, for one node that is called "node".
package kube

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"

	"nri-nvidia-driver/test/node"
)

const (
	// Bin has the programs of Kubernetes, and Helm.
	Bin = node.Tools + "/conda/bin/"
	// ServiceAddress is where pods look for the API server. The caller puts it on the loopback device.
	ServiceAddress = "10.96.0.1"
	// Token may do anything. It has the form of a kubelet's bootstrap token.
	Token      = "tester.0123456789abcdef"
	Kubeconfig = "/tmp/kubeconfig"
)

const kubeconfig = `{apiVersion: v1, kind: Config, current-context: test,
  clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}],
  users: [{name: test, user: {token: ` + Token + `}}], contexts: [{name: test, context: {cluster: test, user: test}}]}`

// Cluster's methods fail the test.
type Cluster struct {
	*node.Node
	// Kubelet is set on the simulated node.
	Kubelet *node.Process
	// CutOff makes the API server's service swallow new connections.
	CutOff atomic.Bool
	// features are the labels of NVIDIA's feature discovery that the node has.
	features string
}

// Start starts the control plane, with more flags for the API server and the controller manager.
func Start(n *node.Node, serverFlags, managerFlags []string) *Cluster {
	c := &Cluster{Node: n}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	c.Must(err)
	c.Write("/tmp/key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	c.Write("/tmp/tokens.csv", Token+",test,1,system:masters\n")
	c.Write(Kubeconfig, kubeconfig)
	c.Must(os.Setenv("KUBECONFIG", Kubeconfig))
	c.Must(os.Setenv("HOME", "/tmp"))

	c.Spawn(Bin+"etcd", "--data-dir=/tmp/etcd", "--log-level=error", "--logger=zap")
	c.Spawn(Bin+"kube-apiserver", append(serverFlags, "--etcd-servers=http://127.0.0.1:2379", "--token-auth-file=/tmp/tokens.csv",
		"--service-cluster-ip-range=10.96.0.0/24", "--allow-privileged", "--service-account-issuer=test", "--authorization-mode=Node,RBAC",
		"--service-account-key-file=/tmp/key.pem", "--service-account-signing-key-file=/tmp/key.pem")...)
	c.Await("ok", "get", "--raw=/readyz")
	c.forwardService()
	flags := []string{"--kubeconfig=" + Kubeconfig, "--leader-elect=false", "--secure-port=0"}
	c.Spawn(Bin+"kube-scheduler", flags...)
	c.Spawn(Bin+"kube-controller-manager", append(flags, managerFlags...)...)
	return c
}

// forwardService does the one job of kube-proxy that we need.
func (c *Cluster) forwardService() {
	listener, err := net.Listen("tcp", ServiceAddress+":443")
	c.Must(err)
	go func() {
		for pod, err := listener.Accept(); err == nil; pod, err = listener.Accept() {
			if c.CutOff.Load() {
				go io.Copy(io.Discard, pod) //nolint:errcheck // it ends with the connection
			} else if server, err := net.Dial("tcp", "127.0.0.1:6443"); err == nil {
				go func() { _, _ = io.Copy(server, pod); server.Close() }()
				go func() { _, _ = io.Copy(pod, server); pod.Close() }()
			}
		}
	}()
}

// AwaitNode waits until pods can run.
func (c *Cluster) AwaitNode() {
	c.Helper()
	c.Await("True", "get", "node/node", `--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}`)
	c.Await("default", "get", "serviceaccount/default", "--output=name")
}

func (c *Cluster) Kubectl(args ...string) node.Result { return c.Command(Bin+"kubectl", args...) }

// Await repeats a kubectl command until it succeeds and prints some text.
func (c *Cluster) Await(text string, args ...string) (result node.Result) {
	c.Helper()
	c.Eventually(text+" from kubectl "+strings.Join(args, " "), func() bool {
		result = c.Kubectl(args...)
		return result.Code == 0 && strings.Contains(result.Output, text)
	})
	return result
}

func (c *Cluster) Apply(manifest string) {
	c.Helper()
	c.Write("/tmp/manifest.yaml", manifest)
	c.Kubectl("apply", "-f", "/tmp/manifest.yaml").OK()
}

// LogPods shows the end of every container's log in a namespace, after a test that failed.
func (c *Cluster) LogPods(namespaceFlag string) {
	for name := range strings.FieldsSeq(c.Kubectl("get", "pods", namespaceFlag, "--output=name").Output) {
		c.Logf("%s:\n%s", name, c.Kubectl("logs", namespaceFlag, name, "--all-containers", "--ignore-errors", "--tail=8").Output)
	}
}
