//go:build node

package talosvm

import (
	"strings"
	"testing"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

// The ends of their command lines, as patterns.
const (
	plugin     = "/90-nri-nvidia-driver( run.*)?"
	containerd = "--config /etc/cri/containerd.toml"
	sandboxd   = "/sandboxd"
)

func TestTalos114MovesToTheExtensionAndBack(t *testing.T) {
	onTalos(t, "1.14", func(m *machine) {
		m.step("the chart needs no patch", func() {
			m.loadModules()
			m.installChart()
		})
		m.step("the extension comes from a registry, and serves the first container", func() {
			m.startEarlyBird()
			m.upgrade(m.block(guide, "siderolabs/imager"))
			m.requireEarlyBirdServed()
			m.talosctl("logs", "cri").OK("outcome=served")
		})
		m.step("the chart leaves the node to it", func() {
			m.Kubectl("label", "node/node", "nri-nvidia-driver/chart=skip").OK()
			m.Await("No resources", "get", "pods", inChart)
			m.doctorInPod().Has("the plugin is registered").Lacks("FAIL")
		})
		m.step("settings hold at once, also those that take a grant away", func() {
			m.Kubectl("create", "namespace", "media").OK()
			m.requireRefused("media")
			boot, grant := m.bootID(), m.grant("kind: EtcFileConfig")
			m.changeSettings(grant)
			m.requireServed("media")
			m.changeSettings(strings.Replace(grant, ": media", ": default", 1))
			m.requireRefused("media")
			m.requireServed("default")
			m.shell(strings.Replace(m.block(troubleshooting, "kubectl debug"), "=/host", "=/host --config=/host/etc/nri-nvidia-driver.yaml", 1)).OK("selinux").Lacks("FAIL")
			m.changeSettings(m.block(guide, "$patch: delete"))
			m.requireRefused("default")
			m.changeSettings(grant)
			m.talosctl("read", bootID).OK(boot)
		})
		m.step("the plugin outlives kills", func() { m.outlives(plugin, containerd, sandboxd) })
		m.step("the chart takes over from an image without the extension", func() {
			m.Kubectl("label", "node/node", "nri-nvidia-driver/chart-").OK()
			m.upgrade(strings.Replace(m.block(guide, "siderolabs/imager"), "--system-extension-image $REGISTRY/nri-nvidia-driver-talos:$VERSION", "", 1))
			m.talosctl("get", "extensions").OK().Lacks("nri-nvidia-driver")
			m.awaitChart()
			m.requireServed(system)
			m.kill(sandboxd)
			m.Eventually("the chart's pod to serve again", func() bool { return strings.Contains(m.run(system, listGPUs).Output, node.UUID(0)) })
		})
		m.step("removal leaves nothing", m.removeChart)
		m.step("the extension comes from the archive, and serves under SELinux", func() {
			arguments := `extraKernelArgs: [enforcing=1, "` + strings.Join(kernelArguments, `", "`) + `"]`
			_, install, _ := strings.Cut(m.block(guide, "siderolabs/imager"), "&&\n")
			m.upgrade(m.block(guide, "relabel") + strings.Replace(m.block(guide, "ociPath"), "extraKernelArgs: []", arguments, 1) + install)
			m.talosctl("read", "/sys/fs/selinux/enforce").OK("1")
			m.requireEarlyBirdServed()
			m.requireServed("media")
			m.requireRefused("default")
			report := m.doctorInPod().Lacks("FAIL", "as root", "install")
			m.Logf("%s", report.Output)
		})
		m.step("it hands out GPUs, and a bare pod outlives power cuts", func() {
			m.reboots(m.block(guide, "kind: EtcFileConfig"))
			m.outlivesPowerCuts()
		})
	})
}

// On 1.13 NRI is off, containerd runs beside the init, and settings are another file.
func TestTalos113WithThePatchTheChartAndTheExtension(t *testing.T) {
	onTalos(t, "1.13", func(m *machine) {
		m.step("the README's three commands lead to a GPU pod, with no patch", func() {
			m.Logf("%s", m.talosctl("version").OK(m.version).Output)
			m.loadModules()
			m.handOutByChart()
			m.Command("helm", "uninstall", "nri-nvidia-driver", inChart, "--wait").OK()
			m.Kubectl("delete", "namespace", "nri-nvidia-driver").OK()
		})
		m.step("for all else it needs the patch that doctor names, which may come twice", func() {
			m.doctorInPod().Has("FAIL", "@talos-nri.yaml")
			m.reboots(strings.TrimSpace(m.block(guide, "talos-nri.yaml")) + " --patch @dist/talos-nri.yaml")
			m.installChart()
			m.requireServed(system)
			m.doctorInChart().OK()
		})
		m.step("removal leaves nothing", m.removeChart)
		grant := m.grant("{machine: {files:")
		m.step("the extension serves the first container, and has its settings", func() {
			m.startEarlyBird()
			// The upgrade's boot gets the settings, and a config without the NRI patch.
			_, patch, _ := strings.Cut(grant, "--patch")
			m.shell("talosctl apply-config --mode=staged --file=worker.yaml --config-patch @dist/talos-modules.yaml --config-patch" + patch).OK()
			m.upgrade(m.block(guide, "siderolabs/imager"))
			m.talosctl("read", "/etc/cri/containerd.toml").OK().Lacks("nri.toml")
			m.requireEarlyBirdServed()
			m.doctorInPod().Has("the plugin is registered").Lacks("FAIL")
			m.Kubectl("create", "namespace", "media").OK()
			m.requireServed("media")
		})
		m.step("the plugin outlives kills", func() { m.outlives(plugin, containerd) })
		m.step("a grant ends with the reboot that its removal causes", func() {
			m.reboots(strings.Replace(grant, "shared-gpu-namespace: media", "", 1))
			m.requireEarlyBirdServed()
			m.requireRefused("media")
		})
	})
}

func TestTalos114StallsTheOperatorUntilTheChartIsThere(t *testing.T) {
	onTalos(t, "1.14", func(m *machine) {
		_, installOperator, awaitOperator := m.OperatorPath()
		m.step("the operator stalls without us", func() {
			m.Logf("%s", m.talosctl("version").OK(m.version).Output)
			m.talosctl("service", "sandboxd").OK("Running")
			m.loadModules()
			m.LoadOperands(m.push)
			m.shell(installOperator).OK()
			m.Within(kube.OperatorPatience, "the validator to fail", func() bool {
				return strings.Contains(m.Kubectl("logs", kube.InOperator, "daemonset/nvidia-operator-validator", "--container=toolkit-validation").Output, kube.NoSMI)
			})
			m.Await("[notReady]", kube.PolicyState...)
		})
		m.step("the chart makes it ready, and a pod gets one GPU", func() {
			m.installChart()
			m.AwaitPolicy()
			m.Logf("%s", m.shell(awaitOperator, "kubectl get clusterpolicy").OK().Output)
			_, firstPod := m.FirstPod()
			m.runWorkload(firstPod)
			m.requireRefused("default")
			m.doctorInChart().OK("NVML in /usr/local/lib")
		})
	})
}
