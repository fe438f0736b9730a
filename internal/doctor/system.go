package doctor

import (
	"cmp"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

// system holds what differs between operating systems, which is mostly fixes.
type system struct {
	enableNRI, loadModules, installVideo, loosenNodes, openShare, editRuntime, removeSpec, relaxSELinux string
	// These are set where they are the only fix for their check.
	installDriver, installHook, clearOperatorRoot string
	// loadMore is set where modprobe is not the way to load a further module of the driver.
	loadMore string
	// addFiles gets the host an optional part of the driver, and lacksGLX is set if its own driver is built without X.
	addFiles string
	lacksGLX bool
	// start and restart are for the plugin.
	start, restart, restartRuntime, runtimeLog string
	// stockSpec is the CDI spec that it writes at each boot, and privateShare a daemon's
	// directory that it closes to other users. Its owner can change neither.
	stockSpec, privateShare string
	// confinesPods is set if its SELinux policy does so whatever the runtime says, and privileged
	// ones too. Where that is enforced doctor is confined, and sees little but what is published.
	confinesPods, confined bool
	// varSettingsStale is set where a change of that file in the machine config is not applied.
	varSettingsStale bool
	way              way
}

// relaunch is the fix for a plugin that containerd starts.
func (s system) relaunch() string {
	return "look for nri-nvidia-driver in " + s.runtimeLog + ", fix what that names, and " + s.restartRuntime
}

// way is how the plugin was installed, where that decides what its owner can do.
type way int

const (
	anyWay way = iota
	talosChart
	talosExtension
)

const nriSetting = `[plugins."io.containerd.nri.v1.nri"]
  disable = false`

// systems is keyed by the ID in os-release.
var systems = map[string]system{
	"flatcar": {
		enableNRI:   "use a Flatcar release or sysext with containerd 2.0 or later, which has NRI on; for 1.7, give containerd a config file with:\n" + nriSetting,
		loadModules: `read "journalctl -u nvidia.service", which builds and loads the modules, or enable an nvidia-drivers sysext`,
		addFiles:    "enable a later nvidia-drivers sysext, or let nvidia.service install the driver",
		lacksGLX:    true,
	},
	"cos": {
		enableNRI:   "upgrade the node pool to a GKE version with containerd 2.0 or later, which has NRI on",
		loadModules: `wait for GKE's driver installer pod in kube-system, or on plain COS run "cos-extensions install gpu"`,
		addFiles:    "let COS's installer install the driver again, or a later one",
	},
	"bottlerocket": {
		enableNRI:   "use a Bottlerocket variant for Kubernetes 1.33 or later, which has NRI on",
		loadModules: "use an NVIDIA variant of Bottlerocket",
		addFiles:    "upgrade to a Bottlerocket release that has it",
	},
	"nixos": {
		enableNRI:   `set virtualisation.containerd.settings.plugins."io.containerd.nri.v1.nri".disable = false; and run nixos-rebuild switch`,
		loadModules: `set services.xserver.videoDrivers = [ "nvidia" ]; and boot.kernelModules = [ "nvidia" "nvidia_uvm" "nvidia_drm" ]; then reboot`,
		loadMore:    `set boot.kernelModules = [ "nvidia" "nvidia_uvm" "nvidia_drm" ]; then reboot`,
	},
}

func identify(root *rootfs.Root, inPod bool) system {
	var found system
	for _, file := range []string{"/usr/lib/os-release", "/etc/os-release"} {
		content, _ := root.ReadFile(file, 64<<10)
		for line := range strings.Lines(string(content)) {
			if id, ok := strings.CutPrefix(strings.TrimSpace(line), "ID="); ok {
				if id = strings.Trim(id, `"'`); id == "talos" {
					return talos(root, string(content), inPod)
				}
				found = systems[id]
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
	found.installVideo = cmp.Or(found.addFiles, "install libnvcuvid and libnvidia-encode on the host (on Debian, libnvcuvid1 and libnvidia-encode1)")
	found.addFiles = cmp.Or(found.addFiles, "install the package that has it, in the module's version")
	found.loosenNodes = "load the module with NVreg_DeviceFileMode=0666, and remove any udev rule that tightens the nodes"
	found.openShare = "run chmod o+x on it, if they need that daemon"
	found.editRuntime = "in the runtime's config, and restart it"
	found.removeSpec = "remove it and stop what writes it"
	found.relaxSELinux = `run "setenforce 0" and set SELINUX=permissive in /etc/selinux/config, or use NVIDIA's toolkit on this host`
	found.start, found.restart = "start nri-nvidia-driver, or run its cdi generate", "read its log, which names the cause, and restart it"
	found.runtimeLog, found.restartRuntime = "containerd's log", "restart containerd or the node"
	return found
}
