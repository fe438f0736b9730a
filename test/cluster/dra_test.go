//go:build node

package cluster

import (
	"path/filepath"
	"testing"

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
    - {name: main, image: "` + node.BaseImage + `", command: [sh, -ec, "nvidia-smi; cuda-check"], resources: {claims: [{name: gpu}]}}
`

func TestDRADriverPreparesAClaimFromOurRoot(t *testing.T) {
	test(t, node.Config{Host: node.Flatcar, KernelInContainers: true, Needs: []string{"dra-driver", "toolkit"}}, func(c cluster) {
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
		c.Kubectl("label", "node/node", "nvidia.com/gpu.present=true").OK()
		c.Command(kube.Bin+"helm", "install", "dra", draSource+"/deployments/helm/dra-driver-nvidia-gpu", inDRA, "--create-namespace",
			"--values="+node.Repo+"/deployments/dra-driver/values.yaml", "--set=image.repository=localhost/dra-driver,image.tag=test",
			"--set=resources.computeDomains.enabled=false").OK()
		c.Await("nvidia-smi: not found", "logs", inDRA, "daemonset/dra-driver-nvidia-gpu-kubelet-plugin", "--container=init-container")

		c.install()
		c.Await(gpu0, "get", "resourceslices", "--output=yaml").Has(gpu1)
		c.Apply(claimingPod)
		c.requireOne("GPU-", c.finish("claimant").Has("CUDA works on 1 GPUs"))
		c.Await("container=main namespace=default outcome=skipped pod=claimant reason=has-driver", "logs", namespace, "daemonset/nri-nvidia-driver")
	})
}
