//go:build node

package e2e

import (
	"os"
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestManifestsAreFilesLikeTheImagesOwn(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		const all = "/etc/vulkan/icd.d/nvidia_icd.json /usr/share/glvnd/egl_vendor.d/10_nvidia.json /etc/OpenCL/vendors/nvidia.icd"
		n.Run(node.Workload("for file in " + all + "; do test ! -L $file; sed -i s/nvidia/NVIDIA/ $file; echo >$file; done")).OK()
		// Nothing of that reached the next container.
		n.Run(node.Workload("cat "+all)).OK("libGLX_nvidia", "libEGL_nvidia", "libnvidia-opencl")

		// An entry point that runs as a user, in an image that lets that user write.
		generating := node.Workload("mkdir -p /etc/vulkan/icd.d; echo {} >/etc/vulkan/icd.d/nvidia_icd.json; touch /etc/vulkan/icd.d/more.json; ! touch /usr/share/glvnd/x")
		generating.User = 1000
		n.Run(generating.From(n.Image(func(dir string) { n.Mkdir(dir + "/etc"); n.Must(os.Chmod(dir+"/etc", 0o777)) }))).OK()
	})
}

func TestCoreVariablesAreHeededThroughACDISpecToo(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		c := node.Container{Script: "cat $VK_DRIVER_FILES; find /etc/vulkan /usr/share/vulkan -name '*.json' 2>&1 | grep -c json", Env: []string{"VK_DRIVER_FILES=/usr/share/vulkan/icd.d/nvidia_icd.json"}}
		// With two kinds, the hook runs twice.
		c.CDIDevices = []string{"nvidia.com/gpu=all", "management.nvidia.com/gpu=all"}
		n.RunOnceResolved(c).OK("libGLX_nvidia", "\n1\n")
		requireCacheOfLdconfig(n, "after two runs", c)
	})
}

func TestLayersAreFoundWhereTalosKeepsThem(t *testing.T) {
	const layers = `{"layer": {"name": "VK_LAYER_NV_optimus", "library_path": "/usr/local/lib/libGLX_nvidia.so.0"}}`
	node.Test(t, node.Config{Prepare: func(n *node.Node) { n.Write("/etc/vulkan/icd.d/nvidia_layers.json", layers) }}, func(n *node.Node) {
		n.Run(node.Workload("cat /etc/vulkan/implicit_layer.d/nvidia_layers.json")).OK("VK_LAYER_NV_optimus", `"libGLX_nvidia.so.0"`)
	})
}
