//go:build node

package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

func TestEveryHostNeedsNoFlags(t *testing.T) {
	for _, host := range node.Hosts {
		t.Run(host.Name, func(t *testing.T) {
			node.Test(t, node.Config{Host: host}, func(n *node.Node) {
				vulkan := "libGLX_nvidia.so.0"
				if host == node.FlatcarPrebuilt {
					vulkan = "libEGL_nvidia.so.0"
				}
				n.Run(node.Workload("nvidia-smi; cuda-check; probe load "+vulkan+"; ls "+libDir+"; cat /etc/vulkan/icd.d/nvidia_icd.json /usr/share/nvidia/nvoptix.bin")).
					OK("driver "+node.Version, gpu0, "CUDA works", `"`+vulkan+`"`, "weights").
					Lacks(node.OlderVersion, node.NewerVersion, "only32", "libEGL.so", "libc.so")
				n.Command(node.Binary, "discover").OK().Lacks("no rule takes it")
				n.Plugin.Await("serving driver")
				if log := n.Plugin.Log(); strings.Contains(log, "level=warn") {
					t.Errorf("warnings:\n%s", log)
				}
			})
		})
	}
}

func TestUntidyHostsGiveTheirWholeDriver(t *testing.T) {
	const layers = "cat /etc/vulkan/implicit_layer.d/nvidia_layers.json"
	for _, c := range []struct {
		host         *node.Host
		script, want string
	}{
		{node.FlatcarPrebuilt, layers, `"libEGL_nvidia.so.0"`},
		{node.COS, layers, "VK_LAYER_NV_optimus"},
		// NGX looks beside the name by which it was loaded.
		{node.Bottlerocket, "test -s " + imageLibDir + "/" + node.BuiltInDLSS + "; ls " + libDir, node.BuiltInDLSS},
	} {
		t.Run(c.host.Name, func(t *testing.T) {
			node.Test(t, node.Config{Host: c.host}, func(n *node.Node) {
				n.Run(node.Workload(c.script)).OK(c.want)
				n.Kernel.LoadGraphics()
				n.Eventually("its node", func() bool { return node.Exists("/dev/char/195:254") })
				n.Command(node.Binary, "doctor").OK().Lacks("WARN")
			})
		})
	}
}

func TestHostWithoutNvidiaSMIIsServedAndGetsItLater(t *testing.T) {
	node.Test(t, node.Config{Host: node.UbuntuHeadless}, func(n *node.Node) {
		n.Plugin.Await("serving driver")
		n.Run(node.Workload("cuda-check; test -x /usr/bin/nvidia-cuda-mps-control; test ! -e /usr/bin/nvidia-smi")).OK("CUDA works")
		n.Command(node.Binary, "doctor").OK("lacks nvidia-smi", "validator will not pass").Lacks("reboot")
		if log := n.Plugin.Log(); strings.Contains(log, "level=warn") {
			t.Errorf("warnings:\n%s", log)
		}
		n.Change(func() { n.Copy(node.DriverFile(node.Version, "nvidia-smi"), "/usr/bin/nvidia-smi") })
		n.Plugin.AwaitCount("serving driver", 2)
		n.Run(node.Validator("nvidia-smi")).OK(gpu0)

		n.Change(func() { n.Must(os.Remove(node.UbuntuHeadless.Lib + "/libnvidia-ml.so." + node.Version)) })
		n.Command(node.Binary, "discover").Fails("there is no libnvidia-ml.so." + node.Version).Lacks("reboot")
	})
}

func TestDebiansRealNvidiaSMILoadsTheRealNVML(t *testing.T) {
	node.Test(t, node.Config{Host: node.RealDebian, Needs: []string{"debian"}}, func(n *node.Node) {
		// With no GPU it gets as far as the driver, which it says only once NVML is loaded.
		smi := n.Run(node.Validator("nvidia-smi")).Fails().Lacks("couldn't find libnvidia-ml.so", "not found")
		if !strings.Contains(smi.Output, "communicate with the NVIDIA driver") && !strings.Contains(smi.Output, "Failed to initialize NVML") {
			t.Errorf("nvidia-smi said: %s", smi.Output)
		}
		t.Logf("the real nvidia-smi: %q", smi.Output)
		n.Run(node.Validator("LD_DEBUG=libs nvidia-smi")).Has("calling init: " + libDir + "/libnvidia-ml.so.1")
		n.Run(node.Workload(`probe load libcuda.so.1 libnvidia-encode.so.1 libEGL_nvidia.so.0 libnvidia-api.so.1 libnvidia-ptxjitcompiler.so.1
			test -s /usr/share/nvidia/nvoptix.bin; test -x /usr/bin/nvidia-cuda-mps-server; ldconfig; ldconfig -p`)).
			OK("libnvidia-glcore.so.").Lacks("ldconfig:")
		const xorg = "test -s " + libDir + "/xorg/modules/drivers/nvidia_drv.so; ls /usr/lib/xorg/modules/drivers"
		n.Run(node.Workload(xorg)).Fails("No such file")
		n.Run(node.Workload(xorg).WithEnv("NVIDIA_DRIVER_CAPABILITIES=compute, Display")).OK("nvidia_drv.so")
		n.Command(node.Binary, "discover").OK("/usr/lib/nvidia/current/nvidia-smi").Lacks("which the host lacks")
	})
}

func TestProgramsAndLibrariesUnderDifferentRoots(t *testing.T) {
	odd := &node.Host{Bin: "/srv/tools/bin", Lib: "/srv/odd [prefix]/lib64"}
	node.Test(t, node.Config{Host: odd, Flags: []string{"--driver-root", "/srv/tools/", "--driver-root", "/srv/odd [prefix]"}}, func(n *node.Node) {
		n.Run(node.Workload("nvidia-smi; cuda-check")).OK(gpu0)
	})
}

func TestLateDriverIsPickedUpAndLetGo(t *testing.T) {
	for _, host := range []*node.Host{node.COS, node.DriverContainer} {
		t.Run(host.Name, func(t *testing.T) {
			node.Test(t, node.Config{NoDriver: true, Flags: []string{"--release-after", "100ms"}}, func(n *node.Node) {
				idle := n.Mounts()
				n.Run(node.Validator(noDriver)).OK()
				n.Kernel.Load(node.Version)
				n.Plugin.Await("there is no libnvidia-ml")
				host.Install(n, node.Version)
				n.Plugin.Await("serving driver")
				n.Run(node.Workload("nvidia-smi")).OK(gpu0)
				n.Command(node.Binary, "doctor").OK("operator-root").Lacks("holds something else")

				n.Kernel.Unload()
				if host == node.DriverContainer {
					n.Must(unix.Unmount("/run/nvidia/driver", unix.MNT_DETACH))
				}
				n.Plugin.Await("released a driver")
				requireMounts(n, idle)
				n.Eventually("specs and nodes to go", func() bool { return !node.Exists("/run/cdi/nri-nvidia-driver.json") && !node.Exists("/dev/nvidia-uvm") })
				n.Run(node.Validator(noDriver)).OK()
			})
		})
	}
}

func TestModuleIsServedOnlyOnceItHasLoaded(t *testing.T) {
	loading := func(n *node.Node) { n.Kernel.BeginLoad(node.Talos113.Install(n, node.Version)) }
	node.Test(t, node.Config{NoDriver: true, Prepare: loading}, func(n *node.Node) {
		n.Run(node.Validator(noDriver)).OK()
		n.Command(node.Binary, "doctor").Fails("is still loading", "wait for it").Lacks("machine config")
		n.Kernel.FinishLoad()
		n.Plugin.Await("with 2 GPUs")
		if log := n.Plugin.Log(); strings.Contains(log, "part=driver") || strings.Contains(log, "with 0 GPUs") {
			t.Errorf("the log:\n%s", log)
		}
	})
}

func TestWaitForAnInstallToSettleIsNoFailure(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		var plugin *node.Process
		// A slow machine may start the plugin too late to find the file fresh.
		n.Eventually("a start that has to wait", func() bool {
			n.Command(node.Binary, "cleanup").OK()
			n.Change(func() { n.Copy(node.DriverFile(node.Version, "nvidia-smi"), "/usr/local/bin/nvidia-smi") })
			plugin = n.StartPlugin()
			n.Run(node.Workload("nvidia-smi")).OK(gpu0)
			plugin.Stop(syscall.SIGTERM)
			return strings.Contains(plugin.Log(), "being installed")
		})
		if log := plugin.Log(); strings.Contains(log, "level=warn") {
			t.Errorf("warnings:\n%s", log)
		}
	})
}

func TestLibraryInstalledLaterReachesNewContainers(t *testing.T) {
	video := "/usr/local/lib/libnvcuvid.so." + node.Version
	node.Test(t, node.Config{Prepare: func(n *node.Node) { n.Must(os.Remove(video)) }}, func(n *node.Node) {
		n.Run(node.Workload("probe load libnvcuvid.so.1")).Fails()
		n.Command(node.Binary, "doctor").OK("the host lacks the video libraries")
		n.Change(func() { n.Copy(node.DriverFile(node.Version, "libnvcuvid.so.1"), video) })
		n.Plugin.AwaitCount("serving driver", 2)
		n.Run(node.Workload("probe load libnvcuvid.so.1 libnvidia-encode.so.1")).OK()
	})
}

func TestOperatorRootIsOneConventionalTree(t *testing.T) {
	node.Test(t, node.Config{Host: node.GentooOpt, Flags: node.Listening}, func(n *node.Node) {
		validator := node.Container{Privileged: true, Mounts: map[string]string{"/driver": "/run/nvidia/driver"},
			Script: "test ! -e /driver/dev; test ! -L /driver/usr/bin/nvidia-smi; env -i LD_PRELOAD=/driver/usr/lib64/libnvidia-ml.so.1 /driver/usr/bin/nvidia-smi"}
		n.Run(validator).OK(gpu0, gpu1)

		// A driver container that mounts over it covers nothing else.
		n.Mount("/run/nvidia/driver", 0, "")
		n.Plugin.Await("is not ours")
		n.AwaitMetric(`failing{part="operator-root"} 1`)
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
		n.Plugin.Stop(syscall.SIGTERM)
		n.Command(node.Binary, "cleanup").Fails("mounted over ours")
		n.Must(unix.Unmount("/run/nvidia/driver", 0))

		// Nor is our own tree ever taken for the driver.
		n.Change(func() {
			n.Link("/run/nvidia/driver/usr/bin/nvidia-smi", "/opt/bin/nvidia-smi")
		})
		n.Command(node.Binary, "discover").OK("libcuda").Lacks("nvidia-smi")
		n.Command(node.Binary, "discover", "--driver-root", "/run/nvidia/driver").Fails("our own published copy")
	})
}

func TestRootThatAnotherUserCouldAlterIsRejected(t *testing.T) {
	node.Test(t, node.Config{Prepare: func(n *node.Node) { n.Must(os.Chown("/usr/local/lib", 1000, 1000)) }}, func(n *node.Node) {
		n.Run(node.Workload("true")).Fails("/usr/local/lib", "is owned by user 1000", "--allow-untrusted-driver")
		n.Command(node.Binary, "discover", "--allow-untrusted-driver").OK(gpu0)
		n.Change(func() { n.Must(os.Chown("/usr/local/lib", 0, 0)) })
		n.Plugin.Await("serving driver")
	})
}

func TestGKEWorkloadLoadsTheDriverWithoutALibraryPath(t *testing.T) {
	node.Test(t, node.Config{Host: node.COS}, func(n *node.Node) {
		const root = "/home/kubernetes/bin/nvidia"
		n.Change(func() {
			before := treeState(n, root)
			n.Run(node.Container{
				Devices: []string{"/dev/nvidia0"}, Env: []string{"NVIDIA_VISIBLE_DEVICES=void", "LD_LIBRARY_PATH=/opt/app/lib", "NVIDIA_REQUIRE_CUDA=driver>=999"},
				Mounts: map[string]string{"/usr/local/nvidia": root, "/etc/vulkan/icd.d": root + "/vulkan/icd.d"},
				Script: "cuda-check; ldconfig -p; echo path=$LD_LIBRARY_PATH",
			}).OK("CUDA works on 1 GPUs", "libcuda.so (", "path=/opt/app/lib\n")
			if after := treeState(n, root); after != before {
				t.Errorf("the mounted root changed from\n%s\nto\n%s", before, after)
			}
		})
	})
}
