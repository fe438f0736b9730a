package doctor

import (
	"cmp"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

// system holds what differs between operating systems.
type system struct {
	enableNRI, loadModules, relaxSELinux, runtimeLog string
	// stockSpec is the CDI spec that it writes at each boot, and privateShare a daemon's
	// directory that it closes to other users. Its owner can change neither.
	stockSpec, privateShare string
}

const nriSetting = `[plugins."io.containerd.nri.v1.nri"]
  disable = false`

// systems is keyed by the ID in os-release.
var systems = map[string]system{
	"talos": {
		enableNRI: `run "talosctl patch machineconfig --patch @talos-nri.yaml" with that file of our release, which reboots the node; ` +
			"or use our system extension, or Talos 1.14, which both have NRI on",
		runtimeLog: `"talosctl logs cri"`,
		stockSpec:  "/run/cdi/nvidia.yaml", privateShare: "/run/nvidia-persistenced",
		loadModules: `add the NVIDIA kernel module and nvidia-container-toolkit extensions to the Talos image, and patch the machine config with:
machine:
  kernel:
    modules: [{name: nvidia}, {name: nvidia_uvm}, {name: nvidia_modeset}, {name: nvidia_drm}]`,
		relaxSELinux: "remove enforcing=1 from the kernel arguments of the Talos image",
	},
	"flatcar": {
		enableNRI:   "use a Flatcar release or sysext with containerd 2.0 or later, which has NRI on; for 1.7, give containerd a config file with:\n" + nriSetting,
		loadModules: `read "journalctl -u nvidia.service", which builds and loads the modules, or enable an nvidia-drivers sysext`,
	},
	"cos": {
		enableNRI:   "upgrade the node pool to a GKE version with containerd 2.0 or later, which has NRI on",
		loadModules: `wait for GKE's driver installer pod in kube-system, or on plain COS run "cos-extensions install gpu"`,
	},
	"bottlerocket": {
		enableNRI:   "use a Bottlerocket variant for Kubernetes 1.33 or later, which has NRI on",
		loadModules: "use an NVIDIA variant of Bottlerocket",
	},
	"nixos": {
		enableNRI:   `set virtualisation.containerd.settings.plugins."io.containerd.nri.v1.nri".disable = false; and run nixos-rebuild switch`,
		loadModules: `set services.xserver.videoDrivers = [ "nvidia" ]; and boot.kernelModules = [ "nvidia" "nvidia_uvm" ]; then reboot`,
	},
}

func identify(root *rootfs.Root) system {
	var found system
	for _, file := range []string{"/usr/lib/os-release", "/etc/os-release"} {
		content, _ := root.ReadFile(file, 64<<10)
		for line := range strings.Lines(string(content)) {
			if id, ok := strings.CutPrefix(strings.TrimSpace(line), "ID="); ok {
				found = systems[strings.Trim(id, `"'`)]
			}
		}
	}
	where := "/etc/containerd/config.toml"
	for _, distribution := range []string{"k3s", "rke2"} {
		if dir := "/var/lib/rancher/" + distribution + "/agent/etc/containerd"; root.Has(dir, unix.S_IFDIR) {
			where, found.enableNRI = "the config template in "+dir, ""
		}
	}
	found.enableNRI = cmp.Or(found.enableNRI, "start containerd 1.7 or later with NRI on, as it is by default from 2.0; put this in "+where+" and restart it:\n"+nriSetting)
	found.runtimeLog = cmp.Or(found.runtimeLog, "containerd's log")
	found.relaxSELinux = cmp.Or(found.relaxSELinux, `run "setenforce 0" and set SELINUX=permissive in /etc/selinux/config, or use NVIDIA's toolkit on this host`)
	return found
}
