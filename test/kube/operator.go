package kube

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"nri-nvidia-driver/test/node"
)

const (
	operatorSource = node.Tools + "/operator/source"
	InOperator     = "--namespace=gpu-operator"
	OperatorValues = node.Repo + "/deployments/gpu-operator/"
	// OperatorPatience covers the operands' own waits, and the kubelet's back-off for one that has failed.
	OperatorPatience = 5 * time.Minute
)

// WithOperator describes a node for NVIDIA's own programs.
func WithOperator(host *node.Host, prepare func(n *node.Node)) node.Config {
	return node.Config{Host: host, KernelInContainers: true, Needs: []string{"operator", "exporter", "toolkit"}, Prepare: func(n *node.Node) {
		n.Mkdir("/etc/kubernetes/node-feature-discovery/features.d")
		n.Copy(node.DriverFile(node.Version, "nvidia-cuda-mps-control"), host.Bin+"/nvidia-cuda-mps-control")
		if prepare != nil {
			prepare(n)
		}
	}}
}

// Loader gives the node an image, with a layer for each directory.
type Loader func(name string, config v1.ImageConfig, layerDirs ...string)

// LoadImage loads the base image with more files, and with the variable as NVIDIA's image of that name has it.
func (c *Cluster) LoadImage(load Loader, name, visible string, files map[string]string, entrypoint ...string) {
	dir := "/var/lib/image-" + name
	for target, source := range files {
		if info, err := os.Stat(source); err == nil && info.IsDir() {
			c.Must(os.CopyFS(dir+target, os.DirFS(source)))
		} else {
			c.Copy(source, dir+target)
		}
	}
	config := v1.ImageConfig{Entrypoint: entrypoint, Env: []string{"PATH=/usr/sbin:/usr/bin", "NVIDIA_VISIBLE_DEVICES=" + visible}}
	load("localhost/"+name+":test", config, node.Tools+"/roots/image", dir)
}

// migManager takes the first steps of NVIDIA's, which is no module that can be built.
const migManager = `#!/bin/sh -e
nvidia-smi
probe open /dev/nvidia-caps/nvidia-cap1
exec sleep infinity
`

// LoadOperands makes the operator's images from its programs, and from stand-ins for those that are not Go.
func (c *Cluster) LoadOperands(load Loader) {
	c.LoadImage(load, "gpu-operator", "void", map[string]string{
		"/usr/bin/gpu-operator": node.Tools + "/operator/gpu-operator", "/usr/bin/nvidia-validator": node.Tools + "/operator/nvidia-validator",
		"/opt/gpu-operator": operatorSource + "/assets", "/opt/gpu-operator/manifests": operatorSource + "/manifests",
		"/opt/validator/manifests": operatorSource + "/validator/manifests", "/usr/bin/vectorAdd": node.Tools + "/roots/build/cuda-check",
	})
	c.LoadDevicePlugin(load)
	c.LoadExporter(load)
	c.Write("/tmp/mig-manager", migManager)
	c.LoadImage(load, "k8s-mig-manager", "all", map[string]string{"/usr/bin/nvidia-mig-manager": "/tmp/mig-manager"})

	c.Kubectl("apply", "-f", OperatorValues+"namespace.yaml").OK()
	// Node Feature Discovery would bring these.
	c.Kubectl("apply", "-f", operatorSource+"/deployments/gpu-operator/charts/node-feature-discovery/crds").OK()
	c.Kubectl("label", "node/node", "feature.node.kubernetes.io/pci-10de.present=true",
		"feature.node.kubernetes.io/system-os_release.ID=test", "feature.node.kubernetes.io/system-os_release.VERSION_ID=1").OK()
}

func (c *Cluster) LoadDevicePlugin(load Loader) {
	programs := map[string]string{}
	for _, name := range []string{"nvidia-device-plugin", "gpu-feature-discovery", "config-manager", "mps-control-daemon"} {
		programs["/usr/bin/"+name] = node.Tools + "/device-plugin/" + name
	}
	c.LoadImage(load, "k8s-device-plugin", "all", programs)
}

func (c *Cluster) LoadExporter(load Loader) {
	c.LoadImage(load, "dcgm-exporter", "all", map[string]string{"/usr/bin/exporter": node.Tools + "/exporter/exporter"}, "exporter")
}

// SetOperator installs or upgrades the operator's own chart, with our values and then the given flags.
func (c *Cluster) SetOperator(flags ...string) {
	c.Helper()
	c.InstallOperator(append([]string{"--values=" + OperatorValues + "values.yaml"}, flags...)...)
}

func (c *Cluster) InstallOperator(flags ...string) {
	c.Helper()
	c.Command(Bin+"helm", slices.Concat([]string{"upgrade", "--install", "gpu-operator", InOperator}, operatorChart(), flags)...).OK()
}

// operatorChart is Helm's arguments for the chart with our builds of its images.
func operatorChart() []string {
	// Its hook would only install the CRDs again.
	args := []string{operatorSource + "/deployments/gpu-operator", "--set=nfd.enabled=false,operator.upgradeCRD=false"}
	for _, operand := range []string{"operator", "validator", "devicePlugin", "gfd", "dcgmExporter", "migManager"} {
		args = append(args, fmt.Sprintf("--set=%s.repository=localhost,%[1]s.version=test", operand))
	}
	return args
}

// NoSMI is what the validator says in a container that has no driver.
const NoSMI = `\"nvidia-smi\": executable file not found in $PATH`

// NoExporter saves the 45 seconds for which its probe waits.
const NoExporter = "--set=dcgmExporter.enabled=false"

var PolicyState = []string{"get", "clusterpolicy/cluster-policy", "--output=jsonpath=[{.status.state}]"}

// AwaitPolicy waits until the policy is ready, with every operand up to date.
func (c *Cluster) AwaitPolicy() {
	c.Helper()
	c.Within(OperatorPatience, "the policy to be ready", func() bool {
		c.copyFeatures()
		return c.Kubectl(PolicyState...).Output == "[ready]" && c.operandsSettled()
	})
}

func (c *Cluster) operandsSettled() bool {
	sets := c.Kubectl("get", "daemonsets", InOperator, "--output=jsonpath={range .items[*]}{.metadata.generation} {.status.observedGeneration} "+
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
func (c *Cluster) copyFeatures() {
	features := c.Kubectl("get", InOperator, "nodefeature/nvidia-features-for-node", "--output=jsonpath={.spec.labels}")
	if features.Code == 0 && features.Output != c.features {
		c.Kubectl("patch", "node/node", `--patch={"metadata": {"labels": `+features.Output+"}}").OK()
		c.features = features.Output
	}
}

// AwaitResource waits until the node offers so many of one of NVIDIA's resources.
func (c *Cluster) AwaitResource(name string, count int) {
	c.Helper()
	c.Within(OperatorPatience, fmt.Sprint(count, " of ", name), func() bool {
		c.copyFeatures()
		path := strings.ReplaceAll("nvidia.com/"+name, ".", `\.`)
		return c.Kubectl("get", "node/node", "--output=jsonpath={.status.allocatable."+path+"}").Output == fmt.Sprint(count)
	})
}
