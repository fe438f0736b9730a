//go:build node

package e2e

// A name means the device that it means to nvidia-smi now, or is refused.

import (
	"os"
	"path"
	"strings"
	"syscall"
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestIndicesCloseUpWhenAGPUIsUnbound(t *testing.T) {
	three := func(n *node.Node) { n.Kernel.GPUs = 3; n.Kernel.FinishLoad() }
	node.Test(t, node.Config{Flags: trusting, Prepare: three}, func(n *node.Node) {
		awaitNVML(n)
		// It would number them rightly, so it must not be what we depend on.
		n.Kernel.SteerNVML("crash")
		n.Must(os.RemoveAll(path.Dir(node.Information(2))))
		n.Plugin.Await("with 2 GPUs")
		for range 2 {
			n.Run(asks("0", "nvidia-smi")).OK(gpu1)
			n.Run(asks("1", "nvidia-smi")).OK(gpu0)
			n.Run(asks("2", "true")).Fails("no device")
			n.Plugin.Stop(syscall.SIGTERM)
			n.Plugin = n.StartPlugin(trusting...)
		}
	})
}

func TestMIGInstanceThatIsMadeAgainIsAnother(t *testing.T) {
	for name, away := range map[string]bool{"between two polls": false, "while we are away": true} {
		t.Run(name, func(t *testing.T) {
			var holder node.Container
			node.Test(t, node.Config{Prepare: func(n *node.Node) {
				gi, ci := n.Kernel.AddMIG(0, 1, 0)
				holder = node.Container{Script: "probe open " + n.Kernel.AddDRM(0), Devices: []string{"/dev/nvidia0", gi, ci}}
				n.Kernel.SteerNVML("gfx 1")
			}}, func(n *node.Node) {
				awaitNVML(n)
				n.Run(holder).OK("granted")
				n.Must(n.Plugin.Process.Signal(syscall.SIGSTOP))
				n.Kernel.RemoveMIG(0, 1)
				n.Kernel.AddMIG(0, 1, 0)
				n.Write(node.NVMLSettings, "mig 0 1 0\n")
				if away {
					n.Plugin.Stop(syscall.SIGKILL)
					n.Plugin = n.StartPlugin()
					n.Run(holder).Lacks("granted")
				} else {
					n.Must(n.Plugin.Process.Signal(syscall.SIGCONT))
				}
				n.Eventually("it to lose the DRM nodes", func() bool { return strings.Contains(n.Run(holder).Output, "absent") })
			})
		})
	}
}

func TestMIGIndexIsRefusedOnceAnotherInstanceHasGone(t *testing.T) {
	node.Test(t, node.Config{Flags: trusting, Prepare: tracedMIG}, func(n *node.Node) {
		awaitMIGName(n, 2)
		n.Kernel.RemoveMIG(0, 1)
		n.Plugin.Await("1 MIG devices")
		n.Run(asks("1:1", "true")).Fails("no device")
		n.Run(asks(node.MIGUUID(0, 2, 0), "true")).OK()
	})
}

func TestAllIsNotServedWhileEveryGPUIsFaulty(t *testing.T) {
	lost := func(n *node.Node) { n.Kernel.SteerNVML("lost 0"); n.Kernel.SteerNVML("lost 1") }
	node.Test(t, node.Config{Flags: append(node.Listening, trusting...), Prepare: lost}, func(n *node.Node) {
		n.AwaitMetric(`gpus{state="faulty"} 2`)
		n.Run(asks("all", noDriver)).OK()
		n.Run(asks("0", noDriver)).OK()
		n.Plugin.Await("this node has no GPU that works")
		n.AwaitMetric(`decisions_total{outcome="unserved",reason="trusted-namespace"} 2`)
	})
}

func TestSpecThatOverridesOursInAnotherDirectoryIsNamed(t *testing.T) {
	const elsewhere = "--cdi-dir=/var/lib/cdi"
	node.Test(t, node.Config{Flags: []string{elsewhere}}, func(n *node.Node) {
		n.Write("/run/cdi/nvidia.yaml", "kind: nvidia.com/gpu")
		doctor(n, elsewhere).OK(`"/var/run/cdi/nvidia.yaml" defines nvidia.com/gpu`)
	})
}
