//go:build node

package talosvm

import (
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

const (
	operations = "docs/operations.md"
	plugin     = "/90-nri-nvidia-driver( run.*)?"
	containerd = "--config /etc/cri/containerd.toml"
)

func TestTalos114MovesToTheExtensionAndBack(t *testing.T) {
	onTalos(t, "1.14", func(m *machine) {
		m.step("the chart needs no patch", func() {
			m.loadModules()
			m.installChart()
		})
		m.step("the extension comes from a registry, and serves the first container", func() {
			m.startEarlyBird()
			m.upgrade(m.block("README.md", "siderolabs/imager"))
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
			boot, grant := m.bootID(), m.block(guide, "kind: EtcFileConfig")
			m.changeSettings(grant)
			m.requireServed("media")
			m.changeSettings(strings.Replace(grant, ": media", ": default", 1))
			m.requireRefused("media")
			m.requireServed("default")
			m.changeSettings(m.block(guide, "$patch: delete"))
			m.requireRefused("default")
			m.changeSettings(grant)
			m.talosctl("read", bootID).OK(boot)
		})
		m.step("the plugin outlives kills", func() {
			m.kill("KILL", plugin)
			m.requireServed("media")
			m.kill("KILL", containerd)
			m.requireServed("media")
			// The first process of a namespace is safe from SIGKILL within it.
			m.kill("ABRT", "/sandboxd")
			m.requireServed("media")
		})
		m.step("the chart takes over from an image without the extension", func() {
			m.Kubectl("label", "node/node", "nri-nvidia-driver/chart-").OK()
			m.upgrade(strings.Replace(m.block("README.md", "siderolabs/imager"), "--system-extension-image $REGISTRY/nri-nvidia-driver-talos:$VERSION", "", 1))
			m.talosctl("get", "extensions").OK().Lacks("nri-nvidia-driver")
			m.awaitChart()
			m.requireServed(system)
			m.kill("ABRT", "/sandboxd")
			m.Eventually("the chart's pod to serve again", func() bool { return strings.Contains(m.run(system, listGPUs).Output, node.UUID(0)) })
		})
		m.step("removal leaves nothing", m.removeChart)
		m.step("the extension comes from the archive, and serves under SELinux", func() {
			arguments := `extraKernelArgs: [enforcing=1, "` + strings.Join(kernelArguments, `", "`) + `"]`
			_, install, _ := strings.Cut(m.block("README.md", "siderolabs/imager"), "&&\n")
			m.upgrade(m.block(guide, "relabel") + strings.Replace(m.block(guide, "ociPath"), "extraKernelArgs: []", arguments, 1) + install)
			m.talosctl("read", "/sys/fs/selinux/enforce").OK("1")
			m.requireEarlyBirdServed()
			m.requireServed("media")
			m.requireRefused("default")
			report := m.doctorInPod().Lacks("FAIL", "as root", "install")
			m.Logf("%s", report.Output)
		})
	})
}

// On 1.13 NRI is off, containerd runs beside the init, and settings are another file.
func TestTalos113WithThePatchTheChartAndTheExtension(t *testing.T) {
	onTalos(t, "1.13", func(m *machine) {
		m.step("the chart needs the patch that doctor names", func() {
			m.Logf("%s", m.talosctl("version").OK(m.version).Output)
			m.loadModules()
			m.doctorInPod().Has("FAIL", "@talos-nri.yaml")
			m.reboots(m.block(guide, "talos-nri.yaml"))
			m.installChart()
			m.requireServed(system)
			m.doctorInChart().OK()
		})
		m.step("removal leaves nothing", m.removeChart)
		m.step("the extension serves the first container", func() {
			m.startEarlyBird()
			// Its second time, which the next boot must survive.
			m.shell(strings.TrimSpace(m.block(guide, "talos-nri.yaml")) + " --mode=staged").OK()
			m.upgrade(m.block("README.md", "siderolabs/imager"))
			m.requireEarlyBirdServed()
			m.doctorInPod().Has("the plugin is registered").Lacks("FAIL")
		})
		m.step("settings hold after the reboot that they cause", func() {
			m.Kubectl("create", "namespace", "media").OK()
			grant := m.block(guide, "{machine: {files:")
			m.reboots(grant)
			m.requireServed("media")
			m.kill("KILL", plugin)
			m.requireServed("media")
			m.kill("KILL", containerd)
			m.requireServed("media")
			m.reboots(strings.Replace(grant, "shared-gpu-namespace: media", "", 1))
			m.requireEarlyBirdServed()
			m.requireRefused("media")
		})
	})
}

func TestTalos114StallsTheOperatorUntilTheChartIsThere(t *testing.T) {
	onTalos(t, "1.14", func(m *machine) {
		m.step("the operator stalls without us", func() {
			m.Logf("%s", m.talosctl("version").OK(m.version).Output)
			m.talosctl("service", "sandboxd").OK("Running")
			m.loadModules()
			m.LoadOperands(m.push)
			m.SetOperator(kube.NoExporter, "--set=migManager.enabled=false")
			m.Within(kube.OperatorPatience, "the validator to fail", func() bool {
				return strings.Contains(m.Kubectl("logs", kube.InOperator, "daemonset/nvidia-operator-validator", "--container=toolkit-validation").Output, kube.NoSMI)
			})
			m.Await("[notReady]", kube.PolicyState...)
		})
		m.step("the chart makes it ready, and a pod gets one GPU", func() {
			m.installChart()
			m.AwaitPolicy()
			m.Logf("%s", m.shell(m.block(guide, "kubectl wait clusterpolicy"), "kubectl get clusterpolicy").OK().Output)
			m.runWorkload()
			m.requireRefused("default")
			m.doctorInChart().OK("NVML in /usr/local/lib")
		})
	})
}

// loadModules applies the patch twice, as the guide allows.
func (m *machine) loadModules() {
	patch := m.block(guide, "talos-modules.yaml")
	m.shell(patch, patch).OK()
	m.Eventually("the modules", func() bool { return strings.Contains(m.talosctl("read", "/proc/modules").Output, "nvidia_drm") })
}

func (m *machine) installChart() { m.shell(m.block(guide, "CHART=oci")).OK("deployed") }

func (m *machine) awaitChart() {
	m.Await("1", "get", inChart, "daemonset/nri-nvidia-driver", "--output=jsonpath={.status.numberReady}")
}

func (m *machine) removeChart() {
	chart, _, _ := strings.Cut(m.block(guide, "CHART=oci"), "\n")
	m.shell(chart, strings.NewReplacer("INSTALLED_VERSION", "$VERSION", "NODE1,NODE2", "node").Replace(m.block(operations, "helm uninstall"))).OK()
	m.talosctl("read", "/proc/mounts").OK().Lacks("nri-nvidia-driver", "/run/nvidia")
	m.talosctl("list", "/run/cdi").Lacks("nri-nvidia-driver")
	m.requireRefused(system)
}

func (m *machine) runWorkload() {
	m.Helper()
	output := m.shell(m.block(guide, "kubectl run gpu-check")).OK().Output
	if m.Logf("%s", output); strings.Count(output, "(UUID: GPU-") != 1 {
		m.Fatalf("want one GPU")
	}
}

func (m *machine) doctorInChart() node.Result {
	return m.shell(strings.Replace(m.block(guide, "exec POD"), "POD", "daemonset/nri-nvidia-driver", 1))
}

func (m *machine) doctorInPod() node.Result {
	m.Helper()
	return m.shell(m.block(guide, "kubectl debug")).OK("selinux")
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
	m.Eventually("the node to be back", func() bool {
		now := m.Kubectl("get", "node/node", "--output=jsonpath={.status.nodeInfo.bootID}")
		return now.Code == 0 && now.Output != before
	})
	m.AwaitNode()
}
