package doctor

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/linux/selinux"
)

const (
	extensionPlugin = "/usr/local/libexec/nri/plugins/90-nri-nvidia-driver"
	talosSMI        = "/usr/local/bin/nvidia-smi"
	// A machine config can write the first from Talos 1.14 on. The second hides it, and outlasts its entry there.
	etcSettings = config.DefaultFile
	varSettings = "/var/etc/nri/conf.d/nri-nvidia-driver.conf"

	reboot       = `reboot the node with "talosctl reboot"`
	sideroDriver = "upgrade to a Talos image with Sidero's NVIDIA module and nvidia-container-toolkit extensions, both of one driver version"
	relabel      = `upgrade to one in which both have the labels under "SELinux on Talos" in docs/install.md`
	listModules  = `patch the machine config with:
machine:
  kernel:
    modules: [{name: nvidia}, {name: nvidia_uvm}, {name: nvidia_modeset}, {name: nvidia_drm}]`
)

// talos has no shell, no packages, and no way to restart containerd. All is done through the image, the machine config or the chart.
func talos(root *rootfs.Root, osRelease string, inPod bool) system {
	var minor int
	_, version, _ := strings.Cut(osRelease, "VERSION_ID=")
	_, _ = fmt.Sscanf(version, "v1.%d", &minor)
	s := system{
		enableNRI: `run "talosctl patch machineconfig --patch @talos-nri.yaml" with that file of our release, which reboots the node; ` +
			"or use our system extension, or Talos 1.14, which both have NRI on",
		loadModules:   "add the NVIDIA kernel module and nvidia-container-toolkit extensions to the Talos image, and " + listModules,
		loadMore:      "if the machine config lists it, " + reboot + "; if not, " + listModules,
		installDriver: sideroDriver, installVideo: sideroDriver,
		loosenNodes:  "take NVreg_DeviceFileMode and any udev rule for these nodes out of the machine config, and " + reboot,
		openShare:    "change the extension or the pod that makes it, if they need that daemon",
		editRuntime:  "in the machine config's customization of containerd",
		removeSpec:   "remove the extension or the pod that writes it, and " + reboot,
		relaxSELinux: "remove enforcing=1 from the kernel arguments of the Talos image",
		runtimeLog:   `"talosctl logs cri"`, restartRuntime: reboot,
		start:     "install the chart, or delete its pod on this node",
		restart:   `read "kubectl logs" of the plugin's pod on this node, and delete that pod`,
		stockSpec: "/run/cdi/nvidia.yaml", privateShare: "/run/nvidia-persistenced",
		clearOperatorRoot: "remove the pod that puts files or a volume there, and " + reboot,
		varSettingsStale:  minor >= 14,
		confinesPods:      true, confined: selinux.Loaded(root).Mode == selinux.Enforcing,
	}
	if s.confined {
		// The kernel refuses a module that has no label.
		s.loadModules = "if the image has NVIDIA's extensions, " + relabel + "; if not, " + s.loadModules
	}
	switch {
	case root.Has(extensionPlugin, unix.S_IFREG):
		s.enableNRI = "take what turns NRI off out of the machine config, and " + reboot
		s.start = s.relaunch()
		s.restart, s.way = s.start, talosExtension
		s.installHook = "upgrade to a Talos image with the whole extension of our release"
	case inPod:
		s.way = talosChart
	}
	return s
}

// checkPodsAccess need not ask the policy, as doctor's pod has the label of every other.
func (e *exam) checkPodsAccess() {
	if !e.system.confined {
		e.pass("selinux", "not enforcing")
		return
	}
	if e.system.way != talosExtension {
		e.fail("selinux", "SELinux is enforcing, and keeps the chart's pod from containerd", "use our system extension, or "+e.system.relaxSELinux)
		return
	}
	uses := e.uses()
	if len(uses) == 0 && !e.root.Has(talosSMI, unix.S_IFREG) {
		e.pass("selinux", "enforcing, and there is no driver whose labels to check")
		return
	} else if len(uses) == 0 {
		uses = []use{{path: talosSMI, source: talosSMI}}
	}
	var denied []string
	for _, use := range uses {
		if file, _, err := e.root.OpenRegular(use.path); err == nil {
			file.Close()
		} else if errors.Is(err, fs.ErrPermission) {
			denied = append(denied, use.source)
		}
	}
	if len(denied) == 0 {
		e.pass("selinux", "enforcing, and pods may use the driver's files")
		return
	}
	e.fail("selinux", "SELinux is enforcing, and denies pods "+strings.Join(denied, ", "),
		"NVIDIA's extensions in this image lack labels, so "+relabel+", or "+e.system.relaxSELinux)
}

// checkHiddenSettings finds the file in which a change would look applied, and not be.
func (e *exam) checkHiddenSettings() {
	if e.system.way != talosExtension {
		return
	}
	read := func(file string) []byte { content, _ := e.root.ReadFile(file, config.MaxFileSize); return content }
	hiding, hidden := read(varSettings), read(etcSettings)
	const fix = "keep the settings in the EtcFileConfig alone: under machine.files give " + varSettings + ` the content "", and ` + reboot
	switch {
	case len(hiding) == 0:
	case len(hidden) > 0 && !bytes.Equal(hiding, hidden):
		e.fail("settings", etcSettings+" is ignored, as "+varSettings+" has settings too", fix)
	case e.system.varSettingsStale:
		e.warn("settings", "they come from "+varSettings+", which this Talos changes only at a reboot, so a grant may outlast its removal", fix)
	}
}

// chartValues has the settings that a fix may name.
var chartValues = map[string]string{
	"driver-root": "driverRoots", "allow-untrusted-driver": "allowUntrustedDriver", "nri-socket": "nriSocket", "cri-socket": "criSocket",
	"state-dir": "stateDir", "cdi-dir": "cdiDir", "trusted-namespace": "trustedNamespaces", "shared-gpu-namespace": "sharedGPUNamespaces",
	"runtime-class-namespace": "runtimeClassNamespaces", "load-modules": "loadModules",
	"serve-handler": "serveHandlers", "allow-device-class": "allowDeviceClasses", "nvml": "nvml", "nvml-timeout": "nvmlTimeout",
	"restart-missed": "restartMissed", "restart-max-age": "restartMaxAge", "kubernetes-api": "kubernetesAPI",
	"device-plugin": "devicePlugin.enabled", "gpu-replicas": "devicePlugin.replicas", "gpu-replica-memory": "devicePlugin.replicaMemory",
	"mig-strategy": "devicePlugin.migStrategy", "kubelet-dir": "devicePlugin.kubeletDir", "node-status": "nodeStatus.enabled",
}

// A fix names a setting as a flag, perhaps with a value, and perhaps then its chart value.
var (
	flagInFix  = regexp.MustCompile(`"?--([a-z-]+)(?:=([\w*?-]+))?"?( \(chart: [\w.]+\))?`)
	chartInFix = regexp.MustCompile(` \(chart: [\w.]+\)`)
)

func renameFlags(fix string, rename func(flag, value string) string) string {
	return flagInFix.ReplaceAllStringFunc(fix, func(text string) string {
		if match := flagInFix.FindStringSubmatch(text); chartValues[match[1]] != "" {
			return rename(match[1], match[2])
		}
		return text
	})
}

// reword names the settings in a fix as the plugin's owner knows them.
func (w way) reword(fix string) string {
	switch w {
	case talosChart:
		return forChart(fix)
	case talosExtension:
		return forExtension(fix)
	}
	return fix
}

func forChart(fix string) string {
	return renameFlags(fix, func(flag, value string) string {
		if value == "" {
			return "the chart's " + chartValues[flag]
		} else if strings.HasSuffix(chartValues[flag], "s") {
			value = "[" + value + "]"
		}
		return fmt.Sprintf(`the chart's "%s: %s"`, chartValues[flag], value)
	})
}

func forExtension(fix string) string {
	renamed := renameFlags(fix, func(flag, value string) string {
		if value == "" {
			return "the setting " + flag
		}
		return fmt.Sprintf(`"%s: %s"`, flag, value)
	})
	if renamed != fix {
		renamed += "\nSettings go in the machine config: in the EtcFileConfig nri-nvidia-driver.yaml, or before Talos 1.14 in the file " + varSettings
	}
	return chartInFix.ReplaceAllString(renamed, "")
}
