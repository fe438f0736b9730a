package inject

// A container from our device plugin has its GPUs and the driver through CDI. NRI adds what depends on its variables.

import (
	"fmt"
	"path"
	"slices"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

var errCDIOff = &discover.Error{Cause: "the runtime has ignored the CDI device that it was allotted", Fix: "turn enable_cdi on again in the runtime's config"}

// allottedGPUs goes by the names if it can, as a privileged container has every GPU's node.
func (r *request) allottedGPUs(catalog *cdi.Catalog) (gpus []*discover.GPU) {
	for _, uuid := range r.allottedUUIDs {
		if device := catalog.Device(uuid); device != nil {
			gpus = append(gpus, device.GPUs...)
		}
	}
	if gpus == nil {
		return r.heldGPUs(catalog)
	}
	return gpus
}

// holds names the GPUs and MIG devices whose nodes the container has, or is about to get.
func (r *request) holds(catalog *cdi.Catalog, adjustment *api.ContainerAdjustment) (names []string) {
	nodes := map[string]bool{}
	for _, device := range slices.Concat(r.container.GetLinux().GetDevices(), adjustment.GetLinux().GetDevices()) {
		nodes[path.Clean(device.GetPath())] = !r.privileged
	}
	for _, gpu := range catalog.Driver().GPUs {
		if !gpu.MIGMode && (nodes[gpu.Node.Path] || slices.Contains(r.allottedUUIDs, gpu.UUID)) {
			names = append(names, "the GPU at "+gpu.BusID)
		}
		for _, mig := range gpu.MIG {
			if nodes[mig.Capabilities[1].Path] || slices.Contains(r.allottedUUIDs, mig.UUID) {
				names = append(names, fmt.Sprintf("MIG device %d/%d of the GPU at %s", mig.GPUInstance, mig.ComputeInstance, gpu.BusID))
			}
		}
	}
	return names
}
