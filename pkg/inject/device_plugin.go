package inject

// A container from our device plugin has its GPUs and the driver through CDI. NRI adds what depends on its variables.

import (
	"fmt"
	"slices"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

var errCDIOff = &discover.Error{Cause: "the runtime has ignored the CDI device that it was allotted", Fix: "turn enable_cdi on again in the runtime's config"}

// allottedGPUs leaves out those that a privileged container has anyway.
func (r *request) allottedGPUs(catalog *cdi.Catalog) (gpus []*discover.GPU) {
	for _, node := range r.gpuNodes {
		if device := catalog.GPU(uint32(node.GetMinor())); device != nil && r.wasPassed(node) {
			gpus = append(gpus, device.GPUs...)
		}
	}
	return gpus
}

// holds names the GPUs and MIG devices whose nodes the container was passed, or is about to get.
func (r *request) holds(catalog *cdi.Catalog, adjustment *api.ContainerAdjustment) (names []string) {
	devices := slices.Concat(r.container.GetLinux().GetDevices(), adjustment.GetLinux().GetDevices())
	has := func(node discover.Node) bool {
		return slices.ContainsFunc(devices, func(device *api.LinuxDevice) bool {
			return device.GetMajor() == int64(node.Major) && device.GetMinor() == int64(node.Minor) && device.GetType() == "c" && r.wasPassed(device)
		})
	}
	for _, gpu := range catalog.Driver().GPUs {
		if !has(gpu.Node) {
			continue
		}
		if !gpu.MIGMode {
			names = append(names, "the GPU at "+gpu.BusID)
		}
		for _, mig := range gpu.MIG {
			if has(mig.Capabilities[1]) {
				names = append(names, fmt.Sprintf("MIG device %d/%d of the GPU at %s", mig.GPUInstance, mig.ComputeInstance, gpu.BusID))
			}
		}
	}
	return names
}
