//go:build node

package vm

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/node"
)

func version(n *node.Node) string {
	return strings.TrimSpace(n.Read(node.Tools + "/vm-kernel/driver-version"))
}

func major(n *node.Node, driver string) int {
	n.Helper()
	found := regexp.MustCompile(`(?m)^ *(\d+) ` + driver + `$`).FindStringSubmatch(n.Read("/proc/devices"))
	if found == nil {
		n.Fatalf("/proc/devices lacks %s", driver)
	}
	number, err := strconv.Atoi(found[1])
	n.Must(err)
	return number
}

func discovered(n *node.Node) (driver discover.Driver) {
	n.Must(json.Unmarshal([]byte(n.Command(node.Binary, "discover", "--output", "json").OK().Output), &driver))
	return driver
}

func TestDiscoveryReadsTheRealProcfs(t *testing.T) {
	Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Command("systemctl", "is-system-running").OK("running")
		driver := discovered(n)
		got := fmt.Sprintln(driver.Version, driver.NVML().Source)
		for _, gpu := range driver.GPUs {
			got += fmt.Sprintf("%d %s %q %s %s\n", gpu.Index, gpu.BusID, gpu.UUID, gpu.Node.Path, gpu.DRM[1].Path)
		}
		for _, device := range append(driver.Control, driver.Classes[discover.ClassMIGMonitor]...) {
			got += fmt.Sprintf("%s %d:%d\n", device.Path, device.Major, device.Minor)
		}
		want := fmt.Sprintf(`%s /usr/local/lib/libnvidia-ml.so.%[1]s
0 %s "" /dev/nvidia0 /dev/dri/renderD128
1 %s "" /dev/nvidia1 /dev/dri/renderD129
/dev/nvidiactl 195:255
/dev/nvidia-uvm %[4]d:0
/dev/nvidia-uvm-tools %[4]d:1
/dev/nvidia-modeset 195:254
/dev/nvidia-caps/nvidia-cap2 %d:2
`, version(n), BusID(0), BusID(1), major(n, "nvidia-uvm"), major(n, "nvidia-caps"))
		if got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
		if made := n.Glob("/dev/nvidia*"); len(made) > 0 {
			t.Errorf("discover made %v", made)
		}
	})
}

func TestModuleThatIsLoadingOrUnloadingIsNotServed(t *testing.T) {
	// How long the first unloads take is up to the machine, so a query could fall between them and the last.
	Test(t, node.Config{}, func(n *node.Node) {
		notServed := func(reason string) func() {
			return func() {
				n.Command(node.Binary, "discover").Fails(reason)
				n.Command(node.Binary, "doctor").Fails(reason)
				n.Plugin.Await(reason)
				n.Run(node.Validator("test ! -e /usr/bin/nvidia-smi")).OK()
				if specs := n.Glob("/run/cdi/nri-*"); len(specs) > 0 {
					t.Errorf("specs: %v", specs)
				}
			}
		}
		Unload(n, "nvidia_drm", "nvidia_modeset", "nvidia_uvm")
		Hold(n, "going", notServed("is being unloaded"), "rmmod", "nvidia")
		served := strings.Count(n.Plugin.Log(), "serving driver")
		Hold(n, "coming", notServed("is still loading"), "modprobe", "nvidia")
		n.Plugin.AwaitCount("serving driver", served+1)
		if log := n.Plugin.Log(); strings.Count(log, "with 2 GPUs") != strings.Count(log, "serving driver") {
			t.Errorf("part of a module was served:\n%s", log)
		}
		// A new load of the main module ends the unload, so the host is asked for the rest.
		validator := node.Validator("probe answer /dev/nvidia0")
		n.Run(validator).Fails("the host is loading nvidia_uvm")
		n.Eventually("nvidia_uvm", specHas("/dev/nvidia-uvm"))
		n.Run(validator).OK(reached)
	})
}

func TestReloadGivesNewContainersTheNewNumbers(t *testing.T) {
	Test(t, node.Config{}, func(n *node.Node) {
		old := major(n, "nvidia-uvm")
		workload := node.Workload("ls -l /dev/nvidia-uvm; probe answer /dev/nvidia-uvm /dev/nvidia0")
		n.Run(workload).OK(fmt.Sprint(" ", old, ", "))

		Unload(n)
		// It takes the first free major, and moves all of NVIDIA's along by one.
		n.Command("modprobe", "hid").OK()
		defer n.Command("rmmod", "hid")
		Reload(n)
		now := major(n, "nvidia-uvm")
		if now == old {
			t.Fatalf("the major is still %d", now)
		}
		n.Eventually("the new number to be offered", func() bool {
			spec, _ := os.ReadFile("/run/cdi/nri-nvidia-driver.json")
			return strings.Contains(string(spec), fmt.Sprintf(`"major":%d,`, now))
		})
		n.Run(workload).OK(fmt.Sprint(" ", now, ", "), "nvidia-uvm: opened", "nvidia0"+reached)
		n.Command("readlink", fmt.Sprintf("/dev/char/%d:0", now)).OK("../nvidia-uvm")
	})
}

func TestNoGPUIsHealthyWhenNoneInitialises(t *testing.T) {
	Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Command("dmesg", "--clear").OK()
		n.Command(node.Binary, "doctor").Fails("FAIL  gpus", "no GPU has initialised", "dmesg", "RmInitAdapter failed")
		n.Command("dmesg").OK("RmInitAdapter failed")
		n.Plugin = n.StartPlugin(node.Listening...)
		n.AwaitMetric(`gpus{state="faulty"} 2`)
		n.AwaitMetric(`gpus{state="healthy"} 0`)
		for _, gpu := range discovered(n).GPUs {
			if gpu.Fault == "" {
				t.Errorf("discover shows no fault for %s", gpu.BusID)
			}
		}
	})
}

func TestOurOwnNVMLLeavesTheHostsNodesAlone(t *testing.T) {
	administered := func(n *node.Node) {
		n.Mknod("/dev/nvidiactl", 195, 255, 0o660)
		n.Mknod("/dev/nvidia0", 195, 0, 0o600)
		n.Mknod("/dev/nvidia1", 195, 1, 0o660)
	}
	Test(t, node.Config{Prepare: administered, NoPlugin: true}, func(n *node.Node) {
		for _, command := range [][]string{{"discover"}, {"cdi", "generate"}} {
			n.Command("dmesg", "--clear").OK()
			n.Command(node.Binary, command...).OK()
			n.Command("dmesg").OK("GPU "+BusID(0)+": RmInitAdapter", "GPU "+BusID(1)+": RmInitAdapter")
			n.Command("stat", "--format=%n %a", "/dev/nvidiactl", "/dev/nvidia0").OK("nvidiactl 660", "nvidia0 600")
		}
		n.Command(node.Binary, "cleanup").OK()
	})
}

func TestPluginThatContainerdStartsServesTheFirstContainerAfterAReboot(t *testing.T) {
	const bootID, log = "/proc/sys/kernel/random/boot_id", "/var/log/plugin.log"
	Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.PreInstall("nvml: off\nlog-file: " + log + "\n")
		n.Write("/var/lib/last-boot", n.Read(bootID))
	}, func(n *node.Node) {
		n.Run(node.Workload("probe answer /dev/nvidia0 /dev/nvidia-uvm; nvidia-smi")).Fails("nvidia0"+reached, "nvidia-uvm: opened", noGPU)
		if n.Read(bootID) == n.Read("/var/lib/last-boot") {
			t.Error("the machine did not reboot")
		}
		n.Eventually("the log", func() bool { return strings.Contains(n.Read(log), "outcome=served") })
		if text := n.Read(log); strings.Count(text, "msg=starting") != 1 || strings.Count(text, "msg=decided") != 1 || strings.Contains(text, "without the driver") {
			t.Errorf("the log:\n%s", text)
		}
	})
}
