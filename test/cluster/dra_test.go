//go:build node

package cluster

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

const (
	draSource = node.Tools + "/dra-driver/source"
	inDRA     = "--namespace=dra"
)

const claimingPod = `{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: gpu},
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: claimant}
spec:
  restartPolicy: Never
  resourceClaims: [{name: gpu, resourceClaimName: gpu}]
  containers:
    - {name: main, image: "` + node.BaseImage + `", resources: {claims: [{name: gpu}]},
       command: [sh, -ec, "nvidia-smi; cuda-check; cd %s; probe connect nvidia-persistenced/socket nvidia-fabricmanager/socket"]}
`

func (c cluster) loadDRADriver() {
	files := map[string]string{
		"/usr/bin/gpu-kubelet-plugin": node.Tools + "/dra-driver/gpu-kubelet-plugin", "/templates": draSource + "/templates",
		"/usr/bin/kubelet-plugin-prestart.sh": draSource + "/hack/kubelet-plugin-prestart.sh",
		"/usr/bin/nvidia-cdi-hook":            node.Tools + "/toolkit/nvidia-cdi-hook",
	}
	for _, file := range c.Glob(node.Tools+"/roots/bash/usr/bin/*", node.Tools+"/roots/bash/usr/lib/*/*") {
		inside, err := filepath.Rel(node.Tools+"/roots/bash", file)
		c.Must(err)
		files["/"+inside] = file
	}
	c.LoadImage(c.ImportAs, "dra-driver", "all", files)
}

// installDRADriver installs its own chart, with our values and then the given flags.
func (c cluster) installDRADriver(flags ...string) {
	c.Helper()
	c.loadDRADriver()
	c.Kubectl("label", "node/node", "nvidia.com/gpu.present=true").OK()
	c.Command(kube.Bin+"helm", append([]string{"install", "dra", draSource + "/deployments/helm/dra-driver-nvidia-gpu", inDRA, "--create-namespace",
		"--values=" + node.Repo + "/deployments/dra-driver/values.yaml", "--set=image.repository=localhost/dra-driver,image.tag=test",
		"--set=resources.computeDomains.enabled=false"}, flags...)...).OK()
}

func (c cluster) awaitResourceSlices() {
	c.Helper()
	c.Await(gpu0, "get", "resourceslices", "--output=yaml").Has(gpu1)
}

// runDaemons listens where persistenced and the fabric manager do.
func runDaemons(n *node.Node) {
	for _, dir := range []string{"/run/nvidia-persistenced", "/run/nvidia-fabricmanager"} {
		n.Mkdir(dir)
		socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		n.Must(err)
		n.Must(errors.Join(unix.Bind(socket, &unix.SockaddrUnix{Name: dir + "/socket"}), unix.Listen(socket, 4096)))
	}
}

// runClaimant requires that a pod with a claim gets one GPU and the daemons' sockets, which are in a directory.
func (c cluster) runClaimant(run string) {
	c.Helper()
	c.Apply(fmt.Sprintf(claimingPod, run))
	c.requireOne("GPU-", c.finish("claimant").Has("CUDA works on 1 GPUs"))
	c.Await("namespace=default outcome=skipped pod=claimant reason=has-driver", "logs", namespace, "daemonset/nri-nvidia-driver").Has("container=main gpus=GPU-")
}

// With NVIDIA's own hook, the spec and our root are all that the workload has.
func TestDRADriverPreparesAClaimFromOurRoot(t *testing.T) {
	test(t, node.Config{Host: node.Flatcar, Prepare: runDaemons, KernelInContainers: true, Needs: []string{"dra-driver", "toolkit"}}, func(c cluster) {
		c.installDRADriver("--set=nvidiaCDIHookPath=")
		c.Await("nvidia-smi: not found", "logs", inDRA, "daemonset/dra-driver-nvidia-gpu-kubelet-plugin", "--container=init-container")

		c.Install()
		c.awaitResourceSlices()
		c.runClaimant("/run")
	})
}

func TestDRAModeOfTheOperatorWorksOnTalos(t *testing.T) {
	config := kube.WithOperator(node.Talos113, func(n *node.Node) {
		n.Ldconfig(node.Talos113.Lib)
		runDaemons(n)
	})
	config.Needs = append(config.Needs, "dra-driver")
	test(t, config, func(c cluster) {
		c.LoadOperands(c.ImportAs)
		c.loadDRADriver()
		c.Install()
		flags := []string{"--values=" + kube.OperatorValues + "values-dra.yaml", kube.NoExporter,
			"--set=draDriver.repository=localhost,draDriver.image=dra-driver,draDriver.version=test,draDriver.computeDomains.enabled=false"}

		// Left to itself, the validator sends the DRA driver to the host's root.
		c.InstallOperator(append(flags, "--set-json=draDriver.gpus.kubeletPlugin.env=[]")...)
		c.Await("error locating", "logs", kube.InOperator, "daemonset/nvidia-dra-driver-kubelet-plugin", "--container=gpus")

		c.InstallOperator(flags...)
		c.awaitResourceSlices()
		c.Await("[ready]", "get", "gpuclusters", "--output=jsonpath=[{.items[0].status.state}]")
		c.requireOne("GPU-", c.Await("GPU-", "logs", kube.InOperator, "daemonset/nvidia-dra-validator", "--container=gpu-validation"))
		c.runClaimant("/var/run")
		c.doctor().OK().Lacks("WARN")
	})
}
