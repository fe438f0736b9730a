package kube

// What lets the manual's commands run as they stand.

import (
	"fmt"
	"strings"

	"nri-nvidia-driver/test/manual"
	"nri-nvidia-driver/test/node"
)

const devicePluginChart = node.Tools + "/device-plugin-chart/source/deployments/helm/nvidia-device-plugin"

// Block returns the first block of a page that has some text.
func (c *Cluster) Block(page, text string) string {
	c.Helper()
	found, err := manual.Block(c.Read(node.Repo+"/"+page), text)
	c.Must(err)
	return found
}

// FirstPod returns the first and the last of the README's three commands.
func (c *Cluster) FirstPod() (namespace, run string) {
	commands := strings.SplitAfterN(c.Block("README.md", "kubectl run"), "\n", 3)
	return commands[0], commands[2]
}

// HelmTest returns the guide's command.
func (c *Cluster) HelmTest() string {
	_, arguments, _ := strings.Cut(c.Block("docs/install.md", "helm test"), "helm test")
	return "helm test" + arguments
}

// OperatorPath returns the README's commands that install us, install the operator, and wait for it.
func (c *Cluster) OperatorPath() (ours, operator, wait string) {
	ours, rest, _ := strings.Cut(c.Block("README.md", "nvidia/gpu-operator"), "\n")
	operator, wait, _ = strings.Cut(rest, "kubectl wait")
	return ours, operator, "kubectl wait" + wait
}

// OfflineHelm is a shell's helm for a machine with no route out. It takes NVIDIA's charts from their source, with our builds as their images.
func OfflineHelm(operatorFlags ...string) string {
	return fmt.Sprintf(`helm() {
	if [ "$1" = repo ]; then return; fi
	for argument; do
		shift
		case $argument in
		nvidia/gpu-operator) set -- "$@" %s ;;
		nvdp/nvidia-device-plugin) set -- "$@" %s --set=image.repository=localhost/k8s-device-plugin,image.tag=test ;;
		oci://127.*) set -- "$@" "$argument" --plain-http ;;
		*) set -- "$@" "$argument" ;;
		esac
	done
	command helm "$@"
}
`, strings.Join(append(operatorChart(), operatorFlags...), " "), devicePluginChart)
}
