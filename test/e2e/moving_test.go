//go:build node

package e2e

import (
	"syscall"
	"testing"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/test/node"
)

// These succeed only in a container that has one driver, and that one.
const (
	oneLibcuda = `nvidia-smi; cuda-check; test "$(grep -c '/libcuda.so.` + node.Version + ` ' /proc/mounts)" = 1; `
	ourDriver  = oneLibcuda + "test -e " + libDir + "/libcuda.so.1"
	theirs     = oneLibcuda + "! ldconfig -p | grep " + mounted + " && test ! -e " + libDir
)

func under(handler string, c node.Container) node.Container {
	c.Handler = handler
	return c
}

func doctor(n *node.Node, flags ...string) node.Result {
	n.Helper()
	return n.Command(node.Binary, append([]string{"doctor"}, flags...)...)
}

func TestCoreNoContainerGetsTwoDrivers(t *testing.T) {
	const serve = "--serve-handler=nvidia"
	node.Test(t, node.Config{Host: node.FlatcarPrebuilt, Needs: []string{"toolkit"}, Flags: []string{serve}}, func(n *node.Node) {
		n.Run(under("nvidia", node.Workload(ourDriver))).OK(gpu0).Lacks(gpu1)
		doctor(n, serve).OK(`the default is "runc"`)
		doctor(n, "--serve-handler=absent").OK(`no handler "absent"`)

		n.InstallToolkit()
		for i, handlers := range []node.Handlers{{Toolkit: true}, {Toolkit: true, ToolkitIsDefault: true}} {
			n.RemovePods()
			n.SetHandlers(handlers)
			n.Plugin.AwaitCount("connected to the runtime", i+2)
			n.Run(under("nvidia", node.Workload(theirs))).OK(gpu0).Lacks(gpu1)
			n.Run(under("nvidia", node.Validator(theirs))).OK(gpu0, gpu1)
			n.Run(under("runc", node.Workload(ourDriver))).OK(gpu0)
			// The toolkit gives this one nothing.
			n.Run(under("nvidia", node.Container{Devices: []string{"/dev/nvidia0"}, Script: ourDriver})).OK(gpu0)
			if report := doctor(n, serve).OK(`"nvidia" is still NVIDIA's runtime`); handlers.ToolkitIsDefault {
				report.Has(`the default handler "nvidia" is NVIDIA's runtime`)
				n.Run(node.Workload(theirs)).OK(gpu0)
			} else {
				report.Lacks("the default handler")
			}
		}
	})
}

// startLegacyHook stands in for the toolkit's legacy mode, a C program that cannot be built here. It leaves a hook, and mounts.
func startLegacyHook(n *node.Node, mounts ...*api.Mount) {
	const hook = "/var/lib/nvidia-container-runtime-hook"
	n.Copy(node.Tools+"/roots/image/usr/bin/true", hook)
	startNeighbour(n, "95", func(a *api.ContainerAdjustment) {
		a.AddHooks(&api.Hooks{Prestart: []*api.Hook{{Path: hook, Args: []string{hook, "prestart"}}}})
		for _, mount := range mounts {
			a.AddMount(mount)
		}
	})
}

func TestLegacyHookTakesOverOnlyWhereItMountsADriver(t *testing.T) {
	for name, mounts := range map[string]bool{"with a driver": true, "with nothing": false} {
		t.Run(name, func(t *testing.T) {
			node.Test(t, node.Config{}, func(n *node.Node) {
				const library = "/libcuda.so." + node.Version
				// A volume that shows the published driver is no sign of the toolkit.
				c := node.Workload("nvidia-smi")
				c.Mounts = map[string]string{"/usr/host-driver": "/run/nvidia/driver"}
				var added []*api.Mount
				if mounts {
					added = append(added, &api.Mount{Source: node.Talos113.Lib + library, Destination: imageLibDir + library, Type: "bind", Options: []string{"bind", "ro"}})
					c.Script = "test -s " + imageLibDir + library + " && test ! -e " + libDir + " && ! command -v nvidia-smi"
				}
				startLegacyHook(n, added...)
				n.Run(c).OK()
			})
		})
	}
}

func TestToolkitsDriverIsSeenUnderAVolume(t *testing.T) {
	node.Test(t, node.Config{Needs: []string{"toolkit"}}, func(n *node.Node) {
		n.InstallToolkit()
		n.SetHandlers(node.Handlers{Toolkit: true, ToolkitIsDefault: true})
		n.Plugin.AwaitCount("connected to the runtime", 2)
		n.Mkdir("/var/lib/emptydir")
		// The toolkit keeps the host's paths, and Talos has its libraries there.
		c := node.Workload("test -s " + node.Talos113.Lib + "/libcuda.so." + node.Version + "; test ! -e " + libDir)
		c.Mounts = map[string]string{"/usr/local": "/var/lib/emptydir"}
		n.Run(c).OK()
	})
}

func TestDriverThatWeCannotFindIsLeftToNVIDIAsRuntime(t *testing.T) {
	node.Test(t, node.Config{Host: node.FlatcarPrebuilt, Needs: []string{"toolkit"}, NoPlugin: true}, func(n *node.Node) {
		n.InstallToolkit()
		n.SetHandlers(node.Handlers{Toolkit: true, ToolkitIsDefault: true})
		n.StartPlugin("--driver-root=/nowhere")
		n.Eventually("the toolkit's driver", func() bool { return n.Run(node.Workload(theirs)).Code == 0 })
		n.Run(under("runc", node.Workload("true"))).Fails("cannot serve this GPU container")
	})
}

func TestCoreSharedNamespaceGetsGPUsAndNothingMore(t *testing.T) {
	flags := []string{"--shared-gpu-namespace=lab-*", "--allow-device-class=mig-config"}
	node.Test(t, node.Config{Flags: flags}, func(n *node.Node) {
		sharing := func(namespace, devices, script string) node.Container {
			return node.Container{Namespace: namespace, Script: script}.WithEnv("NVIDIA_VISIBLE_DEVICES="+devices, "NVIDIA_MIG_CONFIG_DEVICES=all")
		}
		n.Run(sharing("lab-1", gpu1, "nvidia-smi; cuda-check; test ! -e /dev/nvidia-caps")).OK(gpu1, "CUDA works on 1 GPUs").Lacks(gpu0)
		n.Run(sharing("lab-2", "all", "nvidia-smi; test ! -e /dev/nvidia-caps")).OK(gpu0, gpu1)
		n.Run(sharing("lab-1", "management.nvidia.com/gpu=all", noDriver)).OK()
		n.Run(sharing("office", "all", noDriver)).OK()
	})
}

func TestCoreDoctorNamesTheSettingForEachSkippedContainer(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		asking := func(namespace, devices string) node.Container {
			return node.Container{Namespace: namespace}.WithEnv("NVIDIA_VISIBLE_DEVICES=" + devices)
		}
		skipped := []node.Container{
			under("nvidia", node.Workload("")), asking("sharers", "0"), under("nvidia", asking("both", "all")),
			asking("managers", "management.nvidia.com/gpu=all"),
		}
		const library = "/libcuda.so." + node.Version
		skipped[1].Mounts = map[string]string{imageLibDir + library: node.Talos113.Lib + library}
		for _, c := range skipped {
			n.Background(c)
		}
		n.Background(under("nvidia", node.Container{Namespace: "unasked"}))
		n.Background(under("nvidia", asking("unasked", "void")))
		n.Remove(n.Background(asking("ended", "0")))

		flags := []string{"--serve-handler=nvidia", "--shared-gpu-namespace=sharers", "--runtime-class-namespace=both", "--trusted-namespace=managers"}
		requireList := func() {
			doctor(n).OK(flags...).
				Has(`"sharers" has a driver from elsewhere`, `"managers" runs with no driver`, "request nvidia.com/gpu", "runtimeClass.create").
				Lacks("unasked", `"ended"`, "--shared-gpu-namespace=default", "--shared-gpu-namespace=managers")
		}
		requireList()
		// A new instance learns of them from the runtime's listing.
		n.Plugin.Stop(syscall.SIGTERM)
		plugin := n.StartPlugin()
		requireList()

		plugin.Stop(syscall.SIGTERM)
		n.RemovePods()
		n.StartPlugin(flags...)
		for _, c := range skipped {
			n.Exec(n.Background(c), "nvidia-smi").OK("GPU 0")
		}
		doctor(n, flags...).OK("no running container was denied a GPU")
	})
}

func TestGrantThatLeavesTheConfigFileEndsWithoutARestart(t *testing.T) {
	const file = "/var/settings.yaml"
	grant := func(n *node.Node) { n.Write(file, "shared-gpu-namespace: media") }
	node.Test(t, node.Config{Prepare: grant, Flags: []string{"--config=" + file}}, func(n *node.Node) {
		asking := node.Container{Namespace: "media", Script: "nvidia-smi"}.WithEnv("NVIDIA_VISIBLE_DEVICES=all")
		n.Run(asking).OK(gpu0)
		n.Write(file, "shared-gpu-namespace: [")
		n.Plugin.Await("grants nothing")
		n.Run(asking).Fails("not found")
		n.Command(node.Binary, "doctor").Fails("FAIL  settings", file)
		grant(n)
		n.Plugin.Await("no longer failing")
		n.Run(asking).OK(gpu0)
	})
}
