//go:build node

package vm

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestMain(m *testing.M) { Main(m) }

const (
	// noGPU is all that the real nvidia-smi can say once it has reached the module.
	noGPU = "No devices were found"
	// A GPU that the device cgroup allows fails in the module, as it cannot initialise.
	reached, denied = ": Input/output error", ": Operation not permitted"
	listNodes       = "find /dev -type c -path '*nvidia*' -printf '%p %m %U:%G\\n' | sort"
)

func TestValidatorsRealNvidiaSMIReachesTheModule(t *testing.T) {
	Test(t, node.Config{}, func(n *node.Node) {
		n.Run(node.Container{Command: []string{"nvidia-smi"}, Privileged: true}).Fails("executable file not found in $PATH")
		validator := n.Background(node.Validator(""))
		n.Command("dmesg", "--clear").OK()
		smi := n.Exec(validator, "nvidia-smi").Fails(noGPU)
		if smi.Code != 6 {
			t.Errorf("exit code %d", smi.Code)
		}
		n.Command("dmesg").OK("NVRM: GPU "+BusID(0)+": RmInitAdapter failed", "NVRM: GPU "+BusID(1)+": RmInitAdapter failed")
		n.Exec(validator, "LD_DEBUG=libs nvidia-smi").Has("calling init: /usr/lib/nri-nvidia-driver/lib64/libnvidia-ml.so.1")
		t.Logf("the real nvidia-smi in a container: %q, exit code %d", smi.Output, smi.Code)
	})
}

func TestWorkloadOpensOnlyItsOwnGPUAlsoAfterADaemonReload(t *testing.T) {
	Test(t, node.Config{}, func(n *node.Node) {
		id := n.Background(node.Workload(""))
		n.Exec(id, "test -c /dev/dri/by-path/pci-*-render; test ! -e /dev/nvidia1; test ! -e /dev/dri/renderD129; mknod /dev/nvidia1 c 195 1; mknod /dev/dri/renderD129 c 226 129").OK()
		check := func() {
			n.Exec(id, "probe answer /dev/nvidia* /dev/dri/render*").OK(
				"nvidia0"+reached, "nvidiactl: opened", "nvidia-uvm: opened", "renderD128: opened", "nvidia1"+denied, "renderD129"+denied)
		}
		check()
		// A reload replaces the runtime's filter with one made from this list.
		n.Command("systemctl", "show", "--property=DeviceAllow", "cri-containerd-"+id+".scope").
			OK("/dev/char/195:0 ", "/dev/char/195:255 ", fmt.Sprintf("/dev/char/%d:0 ", major(n, "nvidia-uvm"))).Lacks("195:1 ")
		n.Command("systemctl", "daemon-reload").OK()
		check()
	})
}

// requireNVMLLeavesNodesAlone runs the real NVML as root, which by itself makes
// every GPU's node and gives each the module's mode.
func requireNVMLLeavesNodesAlone(n *node.Node, id, list string) {
	n.Helper()
	before := n.Exec(id, list).OK("/dev/nvidia0 666 0:0").Output
	n.Exec(id, "nvidia-smi").Fails(noGPU)
	if after := n.Exec(id, list).OK().Output; after != before {
		n.Fatalf("the nodes went from\n%s\nto\n%s", before, after)
	}
}

func tightModes(n *node.Node) { Reload(n, "NVreg_DeviceFileMode=0660", "NVreg_DeviceFileGID=44") }

func TestNVMLInAContainerNeitherMakesNorChangesNodes(t *testing.T) {
	Test(t, node.Config{Prepare: tightModes}, func(n *node.Node) {
		const params = "/proc/driver/nvidia/params"
		workload := node.Workload("")
		workload.ReadOnlyRoot = true
		id := n.Background(workload)
		requireNVMLLeavesNodesAlone(n, id, listNodes+"; test ! -e /dev/nvidia1")
		requireNVMLLeavesNodesAlone(n, n.Background(node.Validator("")), listNodes)
		if got, want := n.Exec(id, "cat "+params).OK().Output, strings.Replace(n.Read(params), "ModifyDeviceFiles: 1", "ModifyDeviceFiles: 0", 1); got != want {
			t.Errorf("the container's parameters are\n%s\nwant\n%s", got, want)
		}
		n.Exec(id, "echo more >>"+params).Fails("Read-only file system")

		// A cover on the host's own procfs would spread to the host.
		monitor := node.Validator("nvidia-smi")
		monitor.Mounts, monitor.Propagation = map[string]string{"/proc": "/proc"}, node.Bidirectional
		n.Run(monitor).Fails(noGPU)
		monitor.Script, monitor.Mounts = "cat "+params, map[string]string{"/host": "/"}
		n.Run(monitor).OK("ModifyDeviceFiles: 0")
		n.Command("cat", params, "/proc/mounts").OK("ModifyDeviceFiles: 1").Lacks("/proc/driver")

		// The covers of running containers do not hold the module.
		Unload(n)
	})
}

func TestParamsAreCoveredUnderCrunAndInAUserNamespace(t *testing.T) {
	Test(t, node.Config{Needs: []string{"conda"}}, func(n *node.Node) {
		// conda-forge's build runs a copy of itself, which loses its run path, and has no device filter for cgroup v2.
		n.Write(node.CrunPath, "#!/bin/sh\nLD_LIBRARY_PATH="+node.Tools+"/conda/lib exec "+node.Tools+`/conda/bin/crun --cgroup-manager=disabled "$@"`)
		n.Must(os.Chmod(node.CrunPath, 0o755))
		workload := node.Workload("cat /proc/driver/nvidia/params /proc/self/uid_map; nvidia-smi")
		underCrun, remapped := workload, workload
		underCrun.Handler, remapped.UserNamespace = "crun", true
		n.Run(underCrun).Fails("ModifyDeviceFiles: 0", noGPU)
		n.Run(remapped).Fails("ModifyDeviceFiles: 0", noGPU, "1048576")
	})
}

// Rootless engines and sandboxes do this. The kernel allows it only if they can see all of some procfs.
func TestContainerWithAnUnmaskedProcCanMountAnother(t *testing.T) {
	Test(t, node.Config{Prepare: tightModes}, func(n *node.Node) {
		const nested = "unshare -Urpf --mount-proc true"
		privileged := n.Background(node.Validator(""))
		n.Exec(privileged, nested).OK()
		requireNVMLLeavesNodesAlone(n, privileged, listNodes)

		withHostsDev := node.Validator(nested + "; " + listNodes + " >/tmp/before; ! nvidia-smi; " + listNodes + " | grep -vxFf /tmp/before || true")
		withHostsDev.Mounts = map[string]string{"/dev": "/dev"}
		n.Must(os.Chmod("/dev/nvidia0", 0o600))
		n.Run(withHostsDev).OK(noGPU).Lacks("/dev/nvidia")

		// For procMount: Unmasked, the kubelet names no masked paths.
		remapped := node.Workload("grep Modify /proc/driver/nvidia/params; " + nested)
		remapped.UserNamespace = true
		n.Run(remapped).OK("ModifyDeviceFiles: 0")

		remapped.Script = "grep -c ' - proc ' /proc/self/mountinfo; " + nested
		request := n.Request(remapped)
		request.Config.Linux.SecurityContext.MaskedPaths = []string{"/proc/keys"}
		id, err := n.Launch(request)
		n.Must(err)
		n.Wait(id).Fails("1\n", "mount /proc failed")
	})
}

// The spec has the shape of those that NVIDIA's device plugin writes, which it cannot without a working GPU.
func TestDevicePluginsHooksWorkOnTheRealParams(t *testing.T) {
	Test(t, node.Config{Prepare: tightModes}, func(n *node.Node) {
		const hook = "{hookName: createContainer, path: " + node.StateDir + "/bin/nvidia-cdi-hook, args: [nvidia-cdi-hook, %s]}"
		nodes := "deviceNodes: [{path: /dev/nvidia0, fileMode: 438, gid: 0}, {path: /dev/nvidiactl}, {path: /dev/nvidia-uvm}]"
		var hooks string
		for _, args := range []string{"create-symlinks, --link, 'libcuda.so.1::/usr/lib64/libcuda.so'",
			"enable-cuda-compat, --host-driver-version=" + version(n), "update-ldcache, --folder, /usr/lib64", "update-application-profile"} {
			hooks += fmt.Sprintf(hook+", ", args)
		}
		cover := fmt.Sprintf(hook, "disable-device-node-modification")
		spec := "cdiVersion: 0.5.0\nkind: k8s.device-plugin.nvidia.com/gpu\ndevices:\n"
		for name, hooks := range map[string]string{"bare": "", "cover-only": cover, "unasked": hooks, "covered": hooks + cover} {
			spec += fmt.Sprintf("- {name: %s, containerEdits: {%s, hooks: [%s]}}\n", name, nodes, hooks)
		}
		spec += "containerEdits:\n  mounts:\n"
		for _, file := range []string{"/usr/bin/nvidia-smi", "/usr/lib64/libcuda.so." + version(n), "/usr/lib64/libnvidia-ml.so." + version(n)} {
			spec += fmt.Sprintf("  - {hostPath: /run/nvidia/driver%s, containerPath: %[1]s, options: [ro, bind]}\n", file)
		}
		n.Write("/run/cdi/device-plugin.yaml", spec)
		defer n.Command("rm", "/run/cdi/device-plugin.yaml")

		with := func(device, script string) node.Container {
			return node.Container{CDIDevices: []string{"k8s.device-plugin.nvidia.com/gpu=" + device}, Script: script}
		}
		const listGPUNodes = listNodes + " | grep -v nvidia-caps"
		n.RunOnceResolved(with("unasked", "true")).OK()
		requireNVMLLeavesNodesAlone(n, n.Background(with("unasked", "")), listGPUNodes)
		id := n.Background(with("covered", ""))
		requireNVMLLeavesNodesAlone(n, id, listGPUNodes)
		privileged := with("covered", "unshare -Urpf --mount-proc true; cat /proc/driver/nvidia/params")
		privileged.Privileged = true
		n.Run(privileged).OK("ModifyDeviceFiles: 0")
		n.Exec(id, "probe load libcuda.so; cat /etc/nvidia/nvidia-application-profiles-rc.d/*").OK(`"EGLVisibleDGPUDevices", 0x1]`)

		// update-ldcache covers the file too, and so would the plugin. Without them, one hook makes the difference.
		n.Plugin.Stop(syscall.SIGTERM)
		startNVML := "ln -s libnvidia-ml.so." + version(n) + " /usr/lib64/libnvidia-ml.so.1; ! LD_LIBRARY_PATH=/usr/lib64 nvidia-smi; " + listNodes
		n.Run(with("bare", startNVML)).OK(noGPU, "/dev/nvidia0 660 0:44", "/dev/nvidia1")
		n.Run(with("cover-only", startNVML)).OK(noGPU, "/dev/nvidia0 666 0:0").Lacks("/dev/nvidia1")
	})
}
