//go:build node

package release

import (
	"os"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

const inExtension = "/usr/local/libexec/nri/plugins/90-nri-nvidia-driver"

func TestTalosExtensionServesTheFirstContainer(t *testing.T) {
	node.Test(t, node.StockTalos(), func(n *node.Node) {
		n.Run(node.Workload("nvidia-smi")).Fails("not found")
		n.Command(node.Binary, "doctor").Fails("talos-nri.yaml")

		n.Kernel.LoadGraphics()
		n.AddTalosExtension()
		n.Run(node.Workload("nvidia-smi; cuda-check")).OK(node.UUID(0), "CUDA works").Lacks(node.UUID(1))
		// Talos has no shell, and shows this log with talosctl.
		n.Containerd.Await("outcome=served")
		n.Containerd.Await("NVML has answered")
		n.Command(inExtension, "doctor").OK("/run/cdi/nvidia.yaml", "/run/nvidia-persistenced").Lacks("WARN", "FAIL")

		// A machine config can write here.
		n.Write("/var/etc/nri/conf.d/nri-nvidia-driver.conf", "trusted-namespace: trusted\n")
		n.RestartContainerd()
		n.Run(node.Container{Namespace: "trusted", Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}, Script: "nvidia-smi"}).OK(node.UUID(1))
	})
}

func TestTalosExtensionDoesNoHarmWithoutNVIDIAs(t *testing.T) {
	node.Test(t, node.StockTalos(), func(n *node.Node) {
		n.Kernel.Unload()
		n.AddTalosExtension()
		n.Run(node.Container{Script: "true"}).OK()

		// Without the glibc extension the plugin's loader is missing. The test's own programs still need theirs.
		n.Change(func() {
			n.Must(os.Remove(inExtension))
			n.Write(inExtension, strings.Replace(n.Read(node.Binary), "/ld-linux-", "/no-linux-", 1))
			n.Must(os.Chmod(inExtension, 0o755))
		})
		n.RestartContainerd()
		n.Containerd.Await("nri-nvidia-driver")
		n.Run(node.Container{Script: "true"}).OK()
		n.Command(node.Binary, "doctor").Fails(inExtension + " is installed but is not running")
	})
}
