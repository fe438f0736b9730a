//go:build node

package e2e

import (
	"os"
	"slices"
	"testing"

	"nri-nvidia-driver/test/node"
)

var trusting = []string{"--trusted-namespace", "trusted"}

// asks is an unprivileged container in the trusted namespace, which gets just what it names.
func asks(devices, script string) node.Container {
	return node.Container{Namespace: "trusted", Env: []string{"NVIDIA_VISIBLE_DEVICES=" + devices}, Script: script}
}

func TestSelectionByEveryKindOfName(t *testing.T) {
	node.Test(t, node.Config{Flags: trusting}, func(n *node.Node) {
		n.Run(asks("all", "nvidia-smi")).OK(gpu0, gpu1)
		n.Run(asks("none", "nvidia-smi")).Fails("No devices were found")
		n.Run(asks("void", noDriver)).OK()
		// Index 1 is minor 0 on this node.
		for _, name := range []string{"1", gpu0, "nvidia.com/gpu=1", " runtime.nvidia.com/gpu=" + gpu0 + " ,", node.BusID(0)} {
			n.Run(asks(name, "nvidia-smi")).OK(gpu0).Lacks(gpu1)
		}
		n.Run(asks("0,7", "true")).Fails(`no device "7"`, "discover")
		n.Run(node.Container{Env: []string{"NVIDIA_VISIBLE_DEVICES=7"}, Script: noDriver}).OK()
	})
}

func TestMIGDeviceIsParentAndBothCapabilitiesOrAnError(t *testing.T) {
	node.Test(t, node.Config{Flags: trusting}, func(n *node.Node) {
		// Made after the plugin started, as if from another container: no node exists for them.
		render := n.Kernel.AddDRM(0)
		gi, ci := n.Kernel.AddMIG(0, 1, 0)
		otherGI, otherCI := n.Kernel.AddMIG(0, 2, 0)
		n.Plugin.Await("2 MIG devices")
		n.Eventually("the MIG names", func() bool { return n.Run(asks(node.MIGUUID(0, 2, 0), "true")).Code == 0 })

		script := "probe open /dev/nvidia0 /dev/nvidia1 " + gi + " " + ci + " " + otherGI + " " + otherCI + " " + render
		want := []string{"nvidia0 granted", "nvidia1 absent", gi + " granted", ci + " granted", otherGI + " absent", otherCI + " absent", render + " absent"}
		for _, name := range []string{node.MIGUUID(0, 1, 0), "1:0", "nvidia.com/gpu=1:0", "MIG-" + gpu0 + "/1/0"} {
			n.Run(asks(name, script)).OK(want...)
		}
		n.Run(node.Container{Script: script, Mounts: map[string]string{"/var/run/nvidia-container-devices/" + node.MIGUUID(0, 1, 0): "/dev/null"}}).OK(want...)

		holder := node.Container{Script: script, Devices: []string{"/dev/nvidia0", gi, ci}, Env: []string{"NVIDIA_VISIBLE_DEVICES=" + node.MIGUUID(0, 2, 0)}}
		n.Run(holder).OK(want...)
		holder.Devices = holder.Devices[:2]
		n.Run(holder).Fails("only part of a MIG device")
		holder.Devices = holder.Devices[:1]
		n.Run(holder).Fails("only part of a MIG device")
	})
}

func TestDRMNodesFollowTheirGPU(t *testing.T) {
	prepare := func(n *node.Node) { n.Kernel.AddDRM(0); n.Kernel.AddDRM(1) }
	node.Test(t, node.Config{Prepare: prepare}, func(n *node.Node) {
		workload := node.Workload("probe open /dev/dri/renderD128 /dev/dri/renderD129")
		workload.User = 1000
		n.Run(workload).OK("renderD128 granted", "renderD129 absent")

		byPath := "/dev/dri/by-path/pci-" + node.BusID(0)
		workload.Script = "ls /dev/dri/by-path; test " + byPath + "-render -ef /dev/dri/renderD128; test " + byPath + "-card -ef /dev/dri/card0"
		n.Run(workload).OK().Lacks(node.BusID(1))
		before := treeState(n, "/dev")
		for _, volume := range []string{"/dev", "/dev/dri"} {
			agent := node.Validator("true")
			agent.Mounts = map[string]string{volume: volume}
			if n.Run(agent).OK(); treeState(n, "/dev") != before {
				t.Errorf("with a volume at %s, the host's /dev changed", volume)
			}
		}
	})
}

func TestAbsentModesetIsSkippedAndALateOneIsUsed(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		display := node.Workload("probe open /dev/nvidia-modeset").WithEnv("NVIDIA_DRIVER_CAPABILITIES=display")
		n.Run(display).OK("absent")
		n.Kernel.Modeset = true
		n.Kernel.Register()
		n.Eventually("modeset", func() bool { return n.Run(display).OK().Output == "/dev/nvidia-modeset granted\n" })
	})
}

func TestAllottedContainerWaitsForUVM(t *testing.T) {
	node.Test(t, node.Config{Prepare: withoutUVM, Flags: node.Listening}, func(n *node.Node) {
		n.Run(node.Workload("true")).Fails("cannot serve this GPU container", "nvidia_uvm module is not loaded")
		for _, privileged := range []bool{false, true} {
			n.RunOnceResolved(node.Container{Script: "true", Privileged: privileged, CDIDevices: []string{"nvidia.com/gpu=0"}}).Fails("nvidia_uvm module is not loaded")
		}
		n.Run(node.Validator("nvidia-smi")).OK(gpu0)
		n.Plugin.Await("CUDA cannot work")
		n.AwaitMetric(`failing{part="uvm"} 1`)
		awaitStatus(n, "/readyz", 503)
		n.Command(node.Binary, "doctor").Fails("nvidia_uvm is not loaded", "{name: nvidia_uvm}")
		n.Kernel.UVMMajor = 480
		n.Kernel.Register()
		awaitStatus(n, "/readyz", 200)
		n.Run(node.Workload("cuda-check")).OK()
	})
}

func TestDevicesPastOneGPUNeedPrivilegeTrustOrAnAllowedClass(t *testing.T) {
	paths := []string{"/dev/nvidia-nvswitch0", "/dev/nvidia-fs0", "/dev/gdrdrv", "/dev/infiniband/uverbs0", "/dev/infiniband/rdma_cm"}
	prepare := func(n *node.Node) {
		for minor, path := range paths {
			n.Mknod(path, node.SpareMajor, uint32(minor), 0o666)
		}
		n.Mknod("/dev/nvidia-caps-imex-channels/channel0", node.IMEXMajor, 0, 0o666)
		n.Mknod("/dev/nvidia-caps-imex-channels/channel1", node.IMEXMajor, 1, 0o666)
		n.Write("/etc/cufile.json", "{}")
	}
	node.Test(t, node.Config{Prepare: prepare, Flags: append([]string{"--allow-device-class", "GDRCopy"}, trusting...)}, func(n *node.Node) {
		everything := []string{"NVIDIA_NVSWITCH=enabled", "NVIDIA_GDS=enabled", "NVIDIA_GDRCOPY=enabled", "NVIDIA_MOFED=enabled",
			"NVIDIA_IMEX_CHANNELS=1", "NVIDIA_MIG_CONFIG_DEVICES=all", "NVIDIA_MIG_MONITOR_DEVICES=all"}
		script := "probe open /dev/nvidia-caps/nvidia-cap1 /dev/nvidia-caps/nvidia-cap2 /dev/nvidia-caps-imex-channels/channel1"
		for _, path := range paths {
			script += " " + path
		}
		n.Run(asks("0", script+"; cat /etc/cufile.json; test ! -e /dev/nvidia-caps-imex-channels/channel0").WithEnv(everything...)).OK().Lacks("absent", "denied")
		n.Run(asks("0", script)).OK().Lacks("granted")
		n.Run(node.Container{Script: script, Env: everything}).OK().Lacks("granted")
		n.Run(node.Workload(script + " | grep -v gdrdrv; probe open /dev/gdrdrv | sed s/granted/allowed/").WithEnv(everything...)).OK("gdrdrv allowed").Lacks("granted")
		n.Plugin.Await("device class nvswitch is withheld")
		n.Run(node.Container{Script: script, Mounts: map[string]string{"/var/run/nvidia-container-devices/imex/1": "/dev/null"}}).OK("channel1 granted")
		n.Run(asks("0", "true").WithEnv("NVIDIA_IMEX_CHANNELS=9")).Fails(`no device "imex/9"`)
	})
}

func TestAbsentOptionalDeviceIsALogLine(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Run(node.Validator("nvidia-smi").WithEnv("NVIDIA_GDS=enabled", "NVIDIA_MOFED=enabled", "NVIDIA_GDRCOPY=enabled")).OK(gpu0)
		n.Plugin.Await("this node has no gds device")
	})
}

func TestMIGInstanceWithGraphicsGetsTheDRMNodes(t *testing.T) {
	var plain, graphical [2]string
	node.Test(t, node.Config{Flags: trusting, Prepare: func(n *node.Node) {
		n.Kernel.AddDRM(0)
		plain[0], plain[1] = n.Kernel.AddMIG(0, 1, 0)
		graphical[0], graphical[1] = n.Kernel.AddMIG(0, 2, 0)
		n.Kernel.SteerNVML("gfx 2")
	}}, func(n *node.Node) {
		awaitNVML(n)
		const script = "probe open /dev/dri/renderD128"
		n.Run(asks(node.MIGUUID(0, 2, 0), script)).OK("granted")
		n.Run(asks(node.MIGUUID(0, 1, 0), script)).OK("absent")
		holder := node.Container{Script: script, Devices: append(graphical[:], "/dev/nvidia0")}
		n.Run(holder).OK("granted")
		holder.Devices, holder.Env = append(plain[:], "/dev/nvidia0"), []string{"NVIDIA_VISIBLE_DEVICES=" + node.MIGUUID(0, 2, 0)}
		n.Run(holder).OK("absent")
	})
}

func TestManagementHasTheIMEXAndCapabilityNodes(t *testing.T) {
	const channel, fabric, stale = "/dev/nvidia-caps-imex-channels/channel0", "/dev/nvidia-caps/nvidia-cap4323", "/dev/nvidia-caps/nvidia-cap99"
	node.Test(t, node.Config{Prepare: func(n *node.Node) {
		n.Mknod(channel, node.IMEXMajor, 0, 0o666)
		n.Mknod(fabric, node.CapsMajor, 4323, 0o400)
		n.Mknod(stale, node.SpareMajor, 99, 0o400)
	}}, func(n *node.Node) {
		c := node.Container{Script: "probe open " + channel + " " + fabric + " " + stale, CDIDevices: []string{"management.nvidia.com/gpu=all"}}
		n.RunOnceResolved(c).OK(channel+" granted", fabric+" granted", stale+" absent")
		c.CDIDevices = []string{"nvidia.com/gpu=all"}
		n.RunOnceResolved(c).OK().Lacks("granted")
	})
}

func TestDeadGPUFailsOnlyItsOwnContainers(t *testing.T) {
	node.Test(t, node.Config{Flags: append(node.Listening, trusting...), Prepare: func(n *node.Node) { n.Kernel.SteerNVML("lost 1") }}, func(n *node.Node) {
		n.AwaitMetric(`gpus{state="faulty"} 1`)
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
		n.Run(asks("1", "nvidia-smi")).OK(gpu0)
		n.Run(asks("all", "nvidia-smi")).OK(gpu0).Lacks(gpu1)
		n.Run(node.Container{Devices: []string{"/dev/nvidia1"}, Script: "true"}).Fails("GPU 0 at "+node.BusID(1), "GPU is lost", "reboot")
		n.Command(node.Binary, "doctor").Fails("GPU is lost")
	})
}

func TestGPUThatNVMLCannotFindIsNotHealthy(t *testing.T) {
	node.Test(t, node.Config{Flags: append(node.Listening, trusting...), Prepare: func(n *node.Node) { n.Kernel.SteerNVML("dead 1") }}, func(n *node.Node) {
		n.AwaitMetric(`gpus{state="faulty"} 1`)
		n.Run(asks("all", "nvidia-smi")).OK(gpu0).Lacks(gpu1)
		n.Run(node.Container{Devices: []string{"/dev/nvidia1"}, Script: "true"}).Fails(node.BusID(1), "NVML cannot find it")
		n.Command(node.Binary, "doctor").Fails(node.BusID(1)+" is unusable", "RmInitAdapter")
		n.Must(os.Remove(node.NVMLSettings))
		n.AwaitMetric(`gpus{state="healthy"} 2`)
	})
}

func TestGPUThatIsBusyForAMomentStaysHealthy(t *testing.T) {
	node.Test(t, node.Config{Flags: node.Listening, Prepare: func(n *node.Node) { n.Kernel.SteerNVML("busy 0") }}, func(n *node.Node) {
		awaitNVML(n)
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
	})
}

func TestAllottedContainerWaitsWhileNVMLFindsNoGPU(t *testing.T) {
	dead := func(n *node.Node) { n.Kernel.SteerNVML("dead 0"); n.Kernel.SteerNVML("dead 1") }
	node.Test(t, node.Config{NoPlugin: true, Prepare: dead}, func(n *node.Node) {
		// The host has no nodes yet.
		n.Command(node.Binary, "doctor").Fails("no GPU has initialised", "dmesg")
		n.StartPlugin(node.Listening...).Await("no GPU has initialised")
		n.AwaitMetric(`gpus{state="faulty"} 2`)
		n.Run(node.Workload("true")).Fails("NVML finds no GPU", "--nvml=off")
		n.Run(node.Validator("probe open /dev/nvidia0")).OK("granted")
		n.Must(os.Remove(node.NVMLSettings))
		n.AwaitMetric(`gpus{state="healthy"} 2`)
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
	})
}

func TestOurNVMLKeepsTheModeOfTheHostsNodes(t *testing.T) {
	node.Test(t, node.Config{Flags: node.Listening, Prepare: func(n *node.Node) { n.Mknod("/dev/nvidia0", 195, 0, 0o600) }}, func(n *node.Node) {
		mode := func() os.FileMode {
			info, err := os.Stat("/dev/nvidia0")
			n.Must(err)
			return info.Mode().Perm()
		}
		if awaitNVML(n); mode() != 0o600 {
			t.Errorf("the plugin changed the mode to %o", mode())
		}
		n.Ldconfig(node.Talos113.Lib)
		if n.Command("/usr/bin/nvidia-smi").OK(); mode() != 0o666 {
			t.Error("the simulated NVML does not reset the mode, as the real one does")
		}
	})
}

func TestNonRootUserOpensNodesThatTheHostKeepsTight(t *testing.T) {
	tight := func(n *node.Node) { n.Write("/proc/driver/nvidia/params", "DeviceFileGID: 27\nDeviceFileMode: 432\n") }
	node.Test(t, node.Config{Prepare: tight}, func(n *node.Node) {
		workload := node.Workload("cuda-check")
		workload.User = 1000
		n.Run(workload).OK("CUDA works")
		if info, err := os.Stat("/dev/nvidia0"); err != nil || info.Mode().Perm() != 0o660 {
			t.Errorf("the host's node: %v, %v", info, err)
		}
		n.Command(node.Binary, "doctor").OK("hostUsers: false", "/dev/nvidia0 (0660)")
	})
}

// A daemon-reload reapplies just the spec's rules, and finds each through /dev/char.
func TestDevicesAreInTheSpecAndHaveCharLinks(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		var allowed [][2]int64
		for _, rule := range n.Spec(n.Background(node.Workload(""))).Linux.Resources.Devices {
			if rule.Allow && rule.Major != nil && rule.Minor != nil {
				allowed = append(allowed, [2]int64{*rule.Major, *rule.Minor})
			}
		}
		for link, want := range map[string]struct {
			target  string
			numbers [2]int64
		}{"195:0": {"../nvidia0", [2]int64{195, 0}}, "195:255": {"../nvidiactl", [2]int64{195, 255}}, "481:0": {"../nvidia-uvm", [2]int64{481, 0}}} {
			if target, _ := os.Readlink("/dev/char/" + link); target != want.target || !slices.Contains(allowed, want.numbers) {
				t.Errorf("/dev/char/%s leads to %q, and the spec allows %v", link, target, allowed)
			}
		}
	})
}

func TestRequirementsOfAnImageAreChecked(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		tooNew := node.Workload("cuda-check").WithEnv("NVIDIA_REQUIRE_CUDA=cuda>=13.0 brand=tesla,driver>=535,driver<536")
		n.Eventually("NVML's CUDA version", func() bool { return n.Run(tooNew).Code != 0 })
		n.Run(tooNew).Fails("NVIDIA_REQUIRE_CUDA", "driver "+node.Version, "NVIDIA_DISABLE_REQUIRE")
		n.Run(tooNew.WithEnv("NVIDIA_DISABLE_REQUIRE=1")).OK()
		n.Run(tooNew.WithEnv("NVIDIA_REQUIRE_CUDA=cuda>=12.9 brand=tesla,driver>=535,driver<536")).OK("CUDA works")
		n.Plugin.Await("if its programs fail")
		n.Run(tooNew.WithEnv("NVIDIA_REQUIRE_CUDA=cuda>=13.0 brand=nvidia,driver>=550,driver<551")).OK()
		n.Run(node.Workload("probe load libnvidia-encode.so.1").WithEnv("NVIDIA_DRIVER_CAPABILITIES=utility")).OK()
	})
}

func TestGPUThatProcfsDescribesLateIsPickedUp(t *testing.T) {
	var information string
	blank := func(n *node.Node) { information = n.Read(node.Information(0)); n.Write(node.Information(0), "") }
	node.Test(t, node.Config{Prepare: blank}, func(n *node.Node) {
		n.Plugin.Await("with 1 GPUs")
		n.Write(node.Information(0), information)
		n.Plugin.Await("with 2 GPUs")
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
	})
}
