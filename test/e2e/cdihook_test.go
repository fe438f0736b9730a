//go:build node

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

const cdiHook = node.StateDir + "/bin/nvidia-cdi-hook"

// The spec has the shape of those that NVIDIA's device plugin writes.
func TestHookServesAsNvidiaCDIHook(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		spec := "cdiVersion: 0.5.0\nkind: k8s.device-plugin.nvidia.com/gpu\n" +
			"devices: [{name: one, containerEdits: {deviceNodes: [{path: /dev/nvidia1}, {path: /dev/nvidiactl}, {path: /dev/nvidia-uvm}, {path: " + n.Kernel.AddDRM(1) + "}]}}]\n" +
			"containerEdits:\n  mounts:\n"
		for _, file := range []string{"/usr/bin/nvidia-smi", "/usr/lib64/libcuda.so." + node.Version, "/usr/lib64/libnvidia-ml.so." + node.Version,
			"/usr/lib64/libnvidia-ptxjitcompiler.so." + node.Version} {
			spec += fmt.Sprintf("  - {hostPath: /run/nvidia/driver%s, containerPath: %[1]s, options: [ro, bind]}\n", file)
		}
		spec += "  hooks:\n"
		for _, args := range []string{
			"create-symlinks --link libcuda.so.1::/usr/lib64/libcuda.so --link ../renderD129::/dev/dri/by-path/pci-render",
			"chmod --mode 711 --path /dev/dri --path /dev/absent",
			"enable-cuda-compat --host-driver-version=" + node.Version,
			"update-ldcache --folder /usr/lib64 --ldconfig-path /absent",
			"disable-device-node-modification", "update-application-profile", "--quiet from-the-future --with-a-flag",
		} {
			spec += fmt.Sprintf("  - {hookName: createContainer, path: %s, args: [nvidia-cdi-hook, '%s']}\n", cdiHook, strings.ReplaceAll(args, " ", "', '"))
		}
		n.Write("/run/cdi/device-plugin.yaml", spec)
		awaitCDI(n, "k8s.device-plugin.nvidia.com/gpu=one").OK(gpu1, "CUDA works")

		container := node.Container{CDIDevices: []string{"k8s.device-plugin.nvidia.com/gpu=one"}, Script: `nvidia-smi; probe load libcuda.so.1 libcuda.so libdcgm.so.4
			ls -ld /dev/dri; test -c /dev/dri/by-path/pci-render; cat /etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf`}
		baked := n.Image(func(dir string) { n.CopyLibraries(node.NewerVersion, dir+"/usr/lib64") })
		n.Run(container.From(baked)).OK("libcuda.so => "+libDir+"/libcuda.so."+node.Version, "drwx--x--x", `"EGLVisibleDGPUDevices", 0x2]`).Lacks(node.NewerVersion)
		n.Run(container.From(withCompat(n, node.NewerVersion))).OK("libcuda.so.1 => " + compatDir)

		before := treeState(n, "/dev/dri")
		container.Script, container.Mounts = "true", map[string]string{"/dev": "/dev"}
		n.Run(container).OK()
		if after := treeState(n, "/dev/dri"); after != before {
			t.Errorf("the host's /dev/dri changed from\n%s\nto\n%s", before, after)
		}
	})
}

// A container's own /proc has no simulated entries, so this uses a plain directory as its root.
func TestHookCoversTheModuleParameters(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		const params = "/tmp/bundle/rootfs/proc/driver/nvidia/params"
		n.Write(params, "ModifyDeviceFiles: 1\nDeviceFileUID: 0\n")
		n.Write("/tmp/bundle/config.json", `{"root": {"path": "rootfs"}}`)
		n.Write("/tmp/state.json", `{"bundle": "/tmp/bundle"}`)
		n.Must(os.Link(params, "/tmp/original"))
		n.Command(cdiHook, "disable-device-node-modification", "--container-spec", "/tmp/state.json").OK()
		if got, original := n.Read(params), n.Read("/tmp/original"); got != "ModifyDeviceFiles: 0\nDeviceFileUID: 0\n" || original == got {
			t.Errorf("the container sees %q, and the original is %q", got, original)
		}
		n.Command(cdiHook, "chmod", "--bad-flag").Fails("bad-flag")
		n.Write("/tmp/bundle/config.json", `{"root": {"path": "/"}}`)
		n.Command(cdiHook, "update-ldcache", "--container-spec", "/tmp/state.json").Fails("the host's root")
	})
}
