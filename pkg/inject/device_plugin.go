package inject

// A container from our device plugin has its GPUs and the driver through CDI. NRI adds what depends on its variables.

import (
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
