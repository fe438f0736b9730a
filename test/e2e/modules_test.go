//go:build node

package e2e

import (
	"net/http"
	"os"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

func withoutUVM(n *node.Node) { n.Kernel.SetUVM(0) }

// retry runs a container as the kubelet does, again and again until it is created.
func retry(n *node.Node, c node.Container) (result node.Result) {
	n.Helper()
	n.Eventually("a container to be created", func() bool { result = n.Run(c); return result.Code != -1 })
	return result
}

func TestHostLoadsUVMForTheFirstContainerThatNeedsIt(t *testing.T) {
	for program, call := range map[string]string{"/sbin/modprobe": "modprobe nvidia_uvm", "/opt/bin/nvidia-modprobe": "nvidia-modprobe -u"} {
		t.Run(call, func(t *testing.T) {
			node.Test(t, node.Config{Host: node.Flatcar, Prepare: withoutUVM, NoPlugin: true}, func(n *node.Node) {
				modprobe := n.InstallModprobe(program)
				n.Plugin = n.StartPlugin(node.Listening...)
				awaitStatus(n, "/readyz", http.StatusOK)
				n.Command(node.Binary, "doctor").OK("the host will load nvidia_uvm")
				// None of these needs it.
				n.Run(node.Container{Script: "true", Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}}).OK()
				n.Run(node.Container{Script: "true", Env: []string{"NVIDIA_VISIBLE_DEVICES=none"}}).OK()
				throughout(n, time.Second, "nothing is loaded", func() bool { return len(modprobe.Calls()) == 0 })

				n.Run(node.Workload("true")).Fails("the host is loading nvidia_uvm")
				modprobe.Answer(call, func() string {
					n.Run(node.Validator("true")).Fails("the host is loading nvidia_uvm")
					n.Run(node.Container{Script: "true"}).OK()
					n.Kernel.SetUVM(480)
					return ""
				})
				retry(n, node.Workload("cuda-check")).OK("CUDA works")
				if calls := modprobe.Calls(); len(calls) != 1 || regexp.MustCompile("level=(warn|error)").MatchString(n.Plugin.Log()) {
					t.Errorf("calls: %q, log:\n%s", calls, n.Plugin.Log())
				}
			})
		})
	}
}

func TestHostLoadsEveryModuleThatAContainerNeeds(t *testing.T) {
	node.Test(t, node.Config{NoDriver: true, NoPlugin: true}, func(n *node.Node) {
		node.FlatcarPrebuilt.Install(n, node.Version)
		modprobe := n.InstallModprobe("/sbin/modprobe")
		n.Plugin = n.StartPlugin()
		// The kernel has no such module, as before an installer's first run.
		n.Run(node.Validator(noDriver)).OK()
		n.Change(func() {
			n.Write("/lib/modules/"+strings.TrimSpace(n.Read("/proc/sys/kernel/osrelease"))+"/modules.dep", "extra/nvidia-uvm.ko.xz: extra/nvidia.ko.xz\n")
		})
		n.Eventually("a wait", func() bool {
			return strings.Contains(n.Run(node.Validator(noDriver)).Output, "the host is loading nvidia and nvidia_uvm")
		})
		modprobe.Answer("modprobe nvidia", func() string { n.Kernel.UVMMajor = 0; n.Kernel.Load(node.Version); return "" })
		modprobe.Answer("modprobe nvidia_uvm", func() string {
			// Fresh files are not served at once, and the wait must cover that too.
			node.FlatcarPrebuilt.Install(n, node.Version)
			n.Kernel.SetUVM(480)
			return ""
		})
		retry(n, node.Validator("cuda-check")).OK("CUDA works on 2 GPUs")

		graphics := node.Workload("ls /dev/nvidia-modeset").WithEnv("NVIDIA_DRIVER_CAPABILITIES=compute,Graphics")
		n.Run(graphics).Fails("the host is loading nvidia_modeset")
		modprobe.Answer("modprobe nvidia_modeset", func() string { n.Kernel.Modeset = true; n.Kernel.Register(); return "" })
		retry(n, graphics).OK()
	})
}

func TestModuleThatFailsToLoadHoldsUpOnlyAllottedContainers(t *testing.T) {
	node.Test(t, node.Config{Prepare: withoutUVM, NoPlugin: true}, func(n *node.Node) {
		modprobe := n.InstallModprobe("/sbin/modprobe")
		n.Plugin = n.StartPlugin(node.Listening...)
		n.Run(node.Validator("true")).Fails("the host is loading")
		modprobe.Answer("modprobe nvidia_uvm", func() string { return "Key was rejected by service" })
		retry(n, node.Validator("nvidia-smi")).OK(gpu0)
		n.Run(node.Workload("true")).Fails("nvidia_uvm module is not loaded", "Key was rejected")
		n.Command(node.Binary, "doctor").Fails("CUDA cannot work", "Key was rejected")
		awaitStatus(n, "/readyz", http.StatusServiceUnavailable)
		if calls := modprobe.Calls(); len(calls) != 1 {
			t.Errorf("calls: %q", calls)
		}
	})
}

func TestNoModuleIsLoadedAfterAnUnloadOrWhenThatIsTurnedOff(t *testing.T) {
	node.Test(t, node.Config{Prepare: withoutUVM, NoPlugin: true}, func(n *node.Node) {
		modprobe := n.InstallModprobe("/usr/local/bin/nvidia-modprobe")
		refused := func(why string) {
			n.Helper()
			allotted := node.Container{Script: "true", Privileged: true, Annotation: "nvidia.com/gpu=0"}
			n.Eventually(why, func() bool { return strings.Contains(n.Run(allotted).Output, why) })
			n.Run(node.Validator("true").WithEnv("NVIDIA_DRIVER_CAPABILITIES=all")).OK()
		}
		restart := func() { n.Plugin.Stop(syscall.SIGTERM); n.Plugin = n.StartPlugin() }
		n.Plugin = n.StartPlugin("--load-modules=false")
		refused("we are told to load no module")
		n.Kernel.SetUVM(480)
		retry(n, node.Workload("cuda-check")).OK()
		n.Kernel.SetUVM(0)
		restart()
		refused("has been unloaded, which the plugin never undoes")
		n.Kernel.Unload()
		refused("kernel module is not loaded")
		restart()
		refused("kernel module is not loaded")
		throughout(n, time.Second, "nothing is loaded", func() bool { return len(modprobe.Calls()) == 0 })

		// An installer loads the main module alone.
		n.Kernel.Load(node.Version)
		n.Eventually("a wait", func() bool { return strings.Contains(n.Run(node.Workload("true")).Output, "the host is loading") })
		modprobe.Answer("nvidia-modprobe -u", func() string { n.Kernel.SetUVM(480); return "" })
		retry(n, node.Workload("cuda-check")).OK()
	})
}

func TestLoadThatAnUnloadOvertakesIsNotTriedAnotherWay(t *testing.T) {
	for name, unload := range map[string]func(*node.Kernel){"ended": (*node.Kernel).Unload, "begun": (*node.Kernel).BeginUnload} {
		t.Run(name, func(t *testing.T) {
			node.Test(t, node.Config{Prepare: withoutUVM, NoPlugin: true}, func(n *node.Node) {
				n.InstallModprobe("/usr/local/bin/nvidia-modprobe")
				modprobe := n.InstallModprobe("/sbin/modprobe")
				n.Plugin = n.StartPlugin()
				n.Run(node.Workload("true")).Fails("the host is loading nvidia_uvm")
				modprobe.Answer("modprobe nvidia_uvm", func() string { unload(n.Kernel); return "Unknown symbol in module" })
				throughout(n, time.Second, "nothing else is run", func() bool { return len(modprobe.Calls()) == 1 })
				n.Plugin.Await("the nvidia module is gone")
			})
		})
	}
}

func TestContainerDoesNotWaitWhereTheHostLetsUsLoadNothing(t *testing.T) {
	node.Test(t, node.Config{Prepare: withoutUVM, NoPlugin: true}, func(n *node.Node) {
		n.InstallModprobe("/sbin/modprobe")
		// As on Talos. The thread's bounding set is what its child inherits.
		runtime.LockOSThread()
		n.Must(unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_MODULE, 0, 0, 0))
		n.Plugin = n.StartPlugin()
		n.Run(node.Validator("nvidia-smi")).OK(gpu0)
		n.Run(node.Workload("true")).Fails("the host does not let us load modules")
	})
}

func TestNodeThatIsNotServedByDesignIsIdleAndReady(t *testing.T) {
	for why, config := range map[string]node.Config{
		"is a Tegra": {NoGPU: true, Prepare: func(n *node.Node) {
			n.Write("/etc/nv_tegra_release", "# R36 (release), REVISION: 4.0\n")
			n.Kernel.GPUs, n.Kernel.UVMMajor = 0, 0
			n.Kernel.Load("540.4.0")
		}},
		"the vGPU manager": {Prepare: func(n *node.Node) { n.Kernel.SetUVM(0); n.Mkdir("/sys/module/nvidia_vgpu_vfio") }},
		"bound to VFIO": {NoDriver: true, Prepare: func(n *node.Node) {
			n.Mkdir("/sys/bus/pci/drivers/vfio-pci")
			for minor := range n.Kernel.GPUs {
				n.Must(os.Symlink("../../drivers/vfio-pci", "/sys/bus/pci/devices/"+node.BusID(minor)+"/driver"))
			}
		}},
	} {
		config.Host, config.NoPlugin = node.Gentoo, true
		t.Run(why, func(t *testing.T) {
			node.Test(t, config, func(n *node.Node) {
				n.Plugin = n.Spawn(node.Binary, node.Listening...)
				n.Plugin.Await(why)
				awaitStatus(n, "/readyz", http.StatusOK)
				n.Run(node.Validator("test ! -e /usr/bin/nvidia-smi")).OK()
				doctor(n).Has(why, "the plugin does not register").Lacks("eboot", "--driver-root", "install the")
				n.Command(node.Binary, "discover").Fails(why)
				if log := n.Plugin.Log(); strings.Contains(log, "connected") || strings.Contains(log, "level=warn") {
					t.Errorf("the log:\n%s", log)
				}
			})
		})
	}
}

func TestDoctorNamesWhatEachMissingModuleCosts(t *testing.T) {
	node.Test(t, node.Config{Host: node.Gentoo}, func(n *node.Node) {
		doctor(n).OK("Vulkan and EGL may fail", "modprobe nvidia_modeset", "no /dev/dri nodes").Lacks("fabric manager")
		n.Kernel.LoadGraphics()
		for minor, name := range map[uint32]string{0: "/dev/nvidia-nvswitch0", 255: "/dev/nvidia-nvswitchctl"} {
			n.Mknod(name, node.SpareMajor, minor, 0o666)
		}
		doctor(n).OK("nvidia_modeset is loaded", "no socket of the fabric manager").Lacks("Vulkan and EGL may fail", "/dev/dri nodes")
	})
}
