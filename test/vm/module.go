package vm

import (
	"os"
	"strings"

	"nri-nvidia-driver/test/node"
)

// gpuSlots are the GPUs' PCI slots, by minor number.
var gpuSlots = [2]string{"10", "11"}

// BusID returns the PCI address of the GPU with a minor number.
func BusID(minor int) string { return "0000:00:" + gpuSlots[minor] + ".0" }

// modules are NVIDIA's, in the order in which they can be unloaded.
var modules = []string{"nvidia_drm", "nvidia_modeset", "nvidia_uvm", "nvidia"}

// changed is set once a case has touched the modules.
var changed bool

// Unload unloads the named modules, or else all of NVIDIA's, once nothing holds them.
func Unload(n *node.Node, names ...string) {
	n.Helper()
	changed = true
	if len(names) == 0 {
		names = modules
	}
	for _, name := range names {
		n.Eventually(name+" to unload", func() bool { return !node.Exists("/sys/module/"+name) || n.Command("rmmod", name).Code == 0 })
	}
}

// Reload loads all of NVIDIA's modules anew, the main one with some parameters.
func Reload(n *node.Node, parameters ...string) {
	n.Helper()
	Unload(n)
	n.Command("modprobe", append([]string{"nvidia"}, parameters...)...).OK()
	n.Command("modprobe", "--all", "nvidia_uvm", "nvidia_drm").OK()
}

// Hold runs a command that loads or unloads the main module, and calls during
// while the kernel has that module in the given state, "coming" or "going".
func Hold(n *node.Node, state string, during func(), program string, args ...string) {
	n.Helper()
	const parameter = "/sys/module/emulated_gpu/parameters/hold"
	n.Write(parameter, "1")
	command := n.Spawn(program, args...)
	n.Eventually("the module to be "+state, func() bool {
		now, _ := os.ReadFile("/sys/module/nvidia/initstate")
		return strings.TrimSpace(string(now)) == state && node.Exists("/proc/driver/nvidia/version")
	})
	during()
	n.Write(parameter, "0")
	n.Must(command.Wait())
}

// restoreModules also removes the nodes that NVML has made, as a boot would.
func restoreModules(n *node.Node) {
	for _, file := range n.Glob("/dev/nvidia*", "/dev/char/195:*") {
		n.Must(os.RemoveAll(file))
	}
	if changed {
		Reload(n)
	}
}
