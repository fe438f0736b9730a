//go:build node

package cluster

import (
	"fmt"
	"os"
	"strings"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"nri-nvidia-driver/test/node"
)

const (
	operatorSource = node.Tools + "/operator/source"
	inOperator     = "--namespace=gpu-operator"
	operatorValues = node.Repo + "/deployments/gpu-operator/"
	// operatorPatience covers the operands' own waits, and the kubelet's back-off for one that has failed.
	operatorPatience = 5 * time.Minute
)

// withOperator describes a node for NVIDIA's own programs.
func withOperator(host *node.Host, prepare func(n *node.Node)) node.Config {
	return node.Config{Host: host, KernelInContainers: true, Needs: []string{"operator", "exporter", "toolkit"}, Prepare: func(n *node.Node) {
		n.Mkdir("/etc/kubernetes/node-feature-discovery/features.d")
		n.Copy(node.DriverFile(node.Version, "nvidia-cuda-mps-control"), host.Bin+"/nvidia-cuda-mps-control")
		if prepare != nil {
			prepare(n)
		}
	}}
}

// image loads the base image with more files, and with the variable as NVIDIA's image of that name has it.
func (c cluster) image(name, visible string, files map[string]string, entrypoint ...string) {
	dir := "/var/lib/image-" + name
	for target, source := range files {
		if info, err := os.Stat(source); err == nil && info.IsDir() {
			c.Must(os.CopyFS(dir+target, os.DirFS(source)))
		} else {
			c.Copy(source, dir+target)
		}
	}
	config := v1.ImageConfig{Entrypoint: entrypoint, Env: []string{"PATH=/usr/sbin:/usr/bin", "NVIDIA_VISIBLE_DEVICES=" + visible}}
	c.ImportAs("localhost/"+name+":test", config, node.Tools+"/roots/image", dir)
}

// migManager takes the first steps of NVIDIA's, which is no module that can be built.
const migManager = `#!/bin/sh -e
nvidia-smi
probe open /dev/nvidia-caps/nvidia-cap1
exec sleep infinity
`

// loadOperands makes the operator's images from its programs, and from stand-ins for those that are not Go.
func (c cluster) loadOperands() {
	c.image("gpu-operator", "void", map[string]string{
		"/usr/bin/gpu-operator": node.Tools + "/operator/gpu-operator", "/usr/bin/nvidia-validator": node.Tools + "/operator/nvidia-validator",
		"/opt/gpu-operator": operatorSource + "/assets", "/opt/gpu-operator/manifests": operatorSource + "/manifests",
		"/opt/validator/manifests": operatorSource + "/validator/manifests", "/usr/bin/vectorAdd": node.Tools + "/roots/build/cuda-check",
	})
	programs := map[string]string{}
	for _, name := range []string{"nvidia-device-plugin", "gpu-feature-discovery", "config-manager", "mps-control-daemon"} {
		programs["/usr/bin/"+name] = node.Tools + "/device-plugin/" + name
	}
	c.image("k8s-device-plugin", "all", programs)
	c.loadExporter()
	c.Write("/tmp/mig-manager", migManager)
	c.image("k8s-mig-manager", "all", map[string]string{"/usr/bin/nvidia-mig-manager": "/tmp/mig-manager"})

	c.kubectl("apply", "-f", operatorValues+"namespace.yaml").OK()
	// Node Feature Discovery would bring these.
	c.kubectl("apply", "-f", operatorSource+"/deployments/gpu-operator/charts/node-feature-discovery/crds").OK()
	c.kubectl("label", "node/node", "feature.node.kubernetes.io/pci-10de.present=true",
		"feature.node.kubernetes.io/system-os_release.ID=test", "feature.node.kubernetes.io/system-os_release.VERSION_ID=1").OK()
}

func (c cluster) loadExporter() {
	c.image("dcgm-exporter", "all", map[string]string{"/usr/bin/exporter": node.Tools + "/exporter/exporter"}, "exporter")
}

// setOperator installs or upgrades the operator's own chart, with our values and then the given flags.
func (c cluster) setOperator(flags ...string) {
	c.Helper()
	c.installOperator(append([]string{"--values=" + operatorValues + "values.yaml"}, flags...)...)
}

func (c cluster) installOperator(flags ...string) {
	c.Helper()
	// Its hook would only install the CRDs again.
	args := []string{"upgrade", "--install", "gpu-operator", operatorSource + "/deployments/gpu-operator", inOperator,
		"--set=nfd.enabled=false,operator.upgradeCRD=false"}
	for _, operand := range []string{"operator", "validator", "devicePlugin", "gfd", "dcgmExporter", "migManager"} {
		args = append(args, fmt.Sprintf("--set=%s.repository=localhost,%[1]s.version=test", operand))
	}
	c.Command(bin+"helm", append(args, flags...)...).OK()
}

// noExporter saves the 45 seconds for which its probe waits.
const noExporter = "--set=dcgmExporter.enabled=false"

var policyState = []string{"get", "clusterpolicy/cluster-policy", "--output=jsonpath=[{.status.state}]"}

// awaitPolicy waits until the policy is ready, with every operand up to date.
func (c cluster) awaitPolicy() {
	c.Helper()
	c.Within(operatorPatience, "the policy to be ready", func() bool {
		c.copyFeatures()
		return c.kubectl(policyState...).Output == "[ready]" && c.operandsSettled()
	})
}

func (c cluster) operandsSettled() bool {
	sets := c.kubectl("get", "daemonsets", inOperator, "--output=jsonpath={range .items[*]}{.metadata.generation} {.status.observedGeneration} "+
		`{.status.desiredNumberScheduled} {.status.numberReady} {.status.updatedNumberScheduled}{"\n"}{end}`).Output
	for line := range strings.Lines(sets) {
		var generation, observed, desired, ready, updated int
		_, _ = fmt.Sscan(line, &generation, &observed, &desired, &ready, &updated)
		if generation != observed || ready != desired || updated != desired {
			return false
		}
	}
	return sets != ""
}

// copyFeatures does Node Feature Discovery's part for the labels that NVIDIA's feature discovery has written.
func (c cluster) copyFeatures() {
	features := c.kubectl("get", inOperator, "nodefeature/nvidia-features-for-node", "--output=jsonpath={.spec.labels}")
	if features.Code == 0 && features.Output != c.features {
		c.kubectl("patch", "node/node", `--patch={"metadata": {"labels": `+features.Output+"}}").OK()
		c.features = features.Output
	}
}

// awaitResource waits until the node offers so many of one of NVIDIA's resources.
func (c cluster) awaitResource(name string, count int) {
	c.Helper()
	c.Within(operatorPatience, fmt.Sprint(count, " of ", name), func() bool {
		c.copyFeatures()
		path := strings.ReplaceAll("nvidia.com/"+name, ".", `\.`)
		return c.kubectl("get", "node/node", "--output=jsonpath={.status.allocatable."+path+"}").Output == fmt.Sprint(count)
	})
}

// logPods shows the end of every container's log in a namespace, after a test that failed.
func (c cluster) logPods(namespaceFlag string) {
	for name := range strings.FieldsSeq(c.kubectl("get", "pods", namespaceFlag, "--output=name").Output) {
		c.Logf("%s:\n%s", name, c.kubectl("logs", namespaceFlag, name, "--all-containers", "--ignore-errors", "--tail=8").Output)
	}
}
