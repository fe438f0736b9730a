//go:build node

package vm

import (
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestHostsModprobeLoadsWhatAContainerNeedsAndNeverUndoesAnUnload(t *testing.T) {
	Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		Unload(n)
		n.Plugin = n.StartPlugin()
		graphics := node.Validator("probe answer /dev/nvidia-uvm /dev/nvidia-modeset").WithEnv("NVIDIA_DRIVER_CAPABILITIES=all")
		n.Run(graphics).Fails("the host is loading nvidia and nvidia_uvm and nvidia_modeset")
		var result node.Result
		n.Eventually("the modules", func() bool { result = n.Run(graphics); return !strings.Contains(result.Output, "the host is loading") })
		result.OK().Lacks("No such")

		for _, module := range []string{"nvidia_modeset", "nvidia_uvm", "nvidia"} {
			Unload(n, module)
			for range 3 {
				n.Run(node.Validator("true").WithEnv("NVIDIA_DRIVER_CAPABILITIES=all"))
			}
			if node.Exists("/sys/module/" + module) {
				t.Fatalf("%s is back", module)
			}
		}
	})
}
