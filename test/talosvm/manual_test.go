//go:build node

package talosvm

import (
	"regexp"
	"strings"
	"time"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

const guide, operations, troubleshooting = "docs/install.md", "docs/operations.md", "docs/troubleshooting.md"

// block returns the first block of a page that has some text, with this node in the place of the manual's.
func (m *machine) block(page, text string) string {
	m.Helper()
	return strings.NewReplacer("--nodes NODE", "--nodes "+nodeAddress, "node/NODE", "node/node", "node NODE", "node node").Replace(m.Block(page, text))
}

// shell runs commands as an administrator would, who has published the release, set the guide's variables and looked up NVIDIA's extensions.
func (m *machine) shell(commands ...string) node.Result {
	m.Helper()
	first := talosVersion.ReplaceAllString(m.block(guide, "TALOS=v"), "TALOS="+m.version)
	helm := kube.OfflineHelm(kube.NoExporter, "--set=migManager.enabled=false")
	return m.Command("bash", "-ec", helm+m.block(guide, "CHART=oci")+first+strings.Join(commands, "\n"))
}

var talosVersion = regexp.MustCompile(`TALOS=\S+`)

// loadModules applies the patch twice, as the guide allows.
func (m *machine) loadModules() {
	patch := m.block(guide, "talos-modules.yaml")
	m.shell(patch, patch).OK()
	m.Eventually("the modules", func() bool { return strings.Contains(m.talosctl("read", "/proc/modules").Output, "nvidia_drm") })
}

// installChart does so as for the operator.
func (m *machine) installChart() {
	namespace, _ := m.FirstPod()
	install, _, _ := m.OperatorPath()
	m.shell(namespace, install).OK("deployed")
}

// awaitChart also fails if pods that the kubelet rejected as it shut down keep the DaemonSet from being ready.
func (m *machine) awaitChart() {
	m.Await("true", "get", inChart, "pods", "--field-selector=status.phase=Running", "--output=jsonpath={.items[*].status.containerStatuses[0].ready}")
	m.AwaitPlugin()
}

func (m *machine) removeChart() {
	m.shell(strings.NewReplacer("INSTALLED_VERSION", "$VERSION", "NODE1,NODE2", "node").Replace(m.block(operations, "helm uninstall"))).OK()
	m.talosctl("read", "/proc/mounts").OK().Lacks("nri-nvidia-driver", "/run/nvidia")
	m.talosctl("list", "--depth=2", "/run").OK("containerd").Lacks("nri-nvidia-driver")
	m.requireRefused(system)
}

// runWorkload runs commands that end in the README's pod.
func (m *machine) runWorkload(commands string) {
	m.Helper()
	output := m.shell(commands).OK().Output
	if m.Logf("%s", output); strings.Count(output, "(UUID: GPU-") != 1 {
		m.Fatalf("want one GPU")
	}
}

func (m *machine) doctorInChart() node.Result {
	return m.shell(strings.Replace(m.block(troubleshooting, "exec POD"), "POD", "daemonset/nri-nvidia-driver", 1))
}

func (m *machine) doctorInPod() node.Result {
	m.Helper()
	return m.shell(m.block(troubleshooting, "kubectl debug")).OK("selinux")
}

// grant returns the guide's command that has some text, changed to give a namespace GPUs.
func (m *machine) grant(text string) string {
	command, _, _ := strings.Cut(m.block(guide, text), "\n")
	return strings.Replace(command, "device-plugin: true", "shared-gpu-namespace: media", 1)
}

// changeSettings waits for as long as the guide says.
func (m *machine) changeSettings(command string) {
	m.shell(command).OK("without a reboot")
	time.Sleep(5 * time.Second)
}

// upgrade runs commands that end in talosctl upgrade, with the guide's variables.
func (m *machine) upgrade(commands string) {
	m.Helper()
	own := `NODE_IMAGE="$NODE_IMAGE --extra-kernel-arg ` + strings.Join(kernelArguments, " --extra-kernel-arg ") + `"`
	// To drain, talosctl would ask a control plane node for a kubeconfig. A power cycle spares it the work for kexec.
	m.reboots(m.block(guide, "NODE_IMAGE="), own, strings.TrimSpace(commands)+" --drain=false --reboot-mode=powercycle")
	m.talosctl("read", "/proc/cmdline").OK("talos.platform=metal", "oops=panic")
}

// reboots runs commands that must reboot the node, and waits until it is back.
func (m *machine) reboots(commands ...string) {
	m.Helper()
	before := m.bootID()
	m.shell(commands...).OK()
	m.awaitBoot(before)
}

// awaitBoot waits for the node to be back from one that is not the given one.
func (m *machine) awaitBoot(before string) {
	m.Helper()
	m.Within(3*time.Minute, "the node to be back", func() bool {
		now := m.Kubectl("get", "node/node", "--output=jsonpath={.status.nodeInfo.bootID}")
		return now.Code == 0 && now.Output != before
	})
	m.AwaitNode()
}
