package main

import (
	"context"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/test/fixture/kubelettest"
)

// hideKubelet gives us its directory. The machine's own kubelet must never hear from this plugin.
func hideKubelet() (root string, err error) {
	root = path.Dir(kubelet.PluginDir)
	entries, err := os.ReadDir(path.Dir(root))
	kept := map[string]string{}
	for _, entry := range entries {
		if dir := path.Join(path.Dir(root), entry.Name()); entry.IsDir() && dir != root {
			kept[dir] = dir
		}
	}
	if err != nil {
		return "", err
	}
	return root, replace(path.Dir(root), "tmpfs", "mode=755", kept)
}

// tryAllocation plays the kubelet's part, as the bundle has none.
func (c *checker) tryAllocation() outcome {
	gpu := c.gpu()
	if gpu.Fault != "" || gpu.UUID == "" || (gpu.MIGMode && len(gpu.MIG) == 0) {
		return notAllowed.because("The machine has no GPU that works, and only such are offered.")
	}
	id := gpu.UUID
	if gpu.MIGMode {
		id = gpu.MIG[0].UUID
	}
	root, err := hideKubelet()
	if err != nil {
		return notAllowed.because("The kubelet's directory cannot be made: %v", err)
	}
	stand, err := kubelettest.Start("")
	c.Must(err)
	defer stand.Stop()
	c.Plugin.Stop(syscall.SIGTERM)
	c.Plugin = c.StartPlugin("--device-plugin", "--kubelet-dir="+root, "--load-modules=false")
	var resource string
	c.Eventually(id+" to be offered", func() bool {
		healthy, _ := stand.Healthy()
		maps.DeleteFunc(healthy, func(_ string, ids []string) bool { return !slices.Contains(ids, id) })
		resource = strings.Join(slices.Collect(maps.Keys(healthy)), " and ")
		return resource != ""
	})
	allocation, err := stand.Allocate(context.Background(), resource, id)
	c.Must(err)

	c.Plugin.Stop(syscall.SIGTERM)
	container := c.plain("nvidia-smi", "-L")
	for _, device := range allocation.Response.GetCdiDevices() {
		container.CDIDevices = append(container.CDIDevices, device.GetName())
	}
	listing := c.Run(container).OK(id).Output
	if strings.Count(listing, "(UUID: GPU-") != 1 {
		return failed.because("%sIt should list %s alone.", listing, id)
	}
	container.Command = []string{inImage + "/probes/cuda-check"}
	result := compare(c.onHost(c.bundle+"/probes/cuda-check"), c.Run(container))
	return result.status.because("One %s is %s. With the plugin stopped:\n%s%s", resource, container.CDIDevices, listing, result.detail)
}
