package node

import (
	"cmp"
	"fmt"
)

// ToolkitRuntime is NVIDIA's wrapper around runc.
const ToolkitRuntime = Tools + "/toolkit/nvidia-container-runtime"

const toolkitConfig = `[nvidia-container-runtime]
mode = "cdi"
runtimes = [%q]
[nvidia-container-runtime.modes.cdi]
default-kind = "peer.nvidia.com/gpu"
spec-dirs = ["/var/lib/toolkit-specs"]
`

// Handlers is what stands behind the runtime's handlers. With the zero value, "nvidia" is plain runc and is not the default.
type Handlers struct{ Toolkit, ToolkitIsDefault bool }

// InstallToolkit sets NVIDIA's toolkit up for the driver that is loaded, as a host's package does.
func (n *Node) InstallToolkit() {
	n.Helper()
	// The toolkit needs the host's loader cache, and this node, which udev would make.
	if !Exists("/dev/nvidia-uvm") {
		n.Mknod("/dev/nvidia-uvm", uint32(n.Kernel.UVMMajor), 0, 0o666)
	}
	n.Ldconfig(n.config.host().Lib)
	n.Change(func() {
		n.Write("/etc/nvidia-container-runtime/config.toml", fmt.Sprintf(toolkitConfig, n.ociRuntime()))
	})
	n.GenerateToolkitSpec("/var/lib/toolkit-specs/nvidia.json")
}

// GenerateToolkitSpec has the toolkit describe the GPUs, as the kind peer.nvidia.com/gpu.
func (n *Node) GenerateToolkitSpec(file string) {
	n.Helper()
	n.Command(Tools+"/toolkit/nvidia-ctk", "cdi", "generate", "--mode=nvml", "--vendor=peer.nvidia.com",
		"--output="+file, "--nvidia-cdi-hook-path="+Tools+"/toolkit/nvidia-cdi-hook",
		// It needs the real module's files in the container's /proc.
		"--disable-hook=disable-device-node-modification").OK()
}

// SetHandlers does what an administrator would: it changes the runtime's config, and restarts it.
func (n *Node) SetHandlers(handlers Handlers) {
	n.Helper()
	n.handlers = handlers
	n.RestartContainerd()
}

func (n *Node) ociRuntime() string {
	if OnCRIO() {
		return cappedRuntime
	}
	return n.machine.Runtime
}

func (n *Node) nvidiaHandler() string {
	if n.handlers.Toolkit {
		return ToolkitRuntime
	}
	return n.ociRuntime()
}

func (n *Node) defaultHandler() string {
	if n.handlers.ToolkitIsDefault {
		return "nvidia"
	}
	return "runc"
}

func (c Config) host() *Host { return cmp.Or(c.Host, Talos113) }
