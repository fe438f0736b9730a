package inject

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

// Hold is a GPU or a MIG device that a container has.
type Hold struct {
	Place
	// UUID is empty if it is not known yet.
	UUID string
}

// Name is its UUID, or else its place.
func (h Hold) Name() string { return cmp.Or(h.UUID, h.String()) }

// Place tells a device from the node's others, with or without NVML.
type Place struct {
	BusID string
	// Instance is "GI/CI" for a MIG device.
	Instance string
}

// MIGPlace returns the place of a GPU's MIG device.
func MIGPlace(busID string, gpuInstance, computeInstance int) Place {
	return Place{busID, fmt.Sprintf("%d/%d", gpuInstance, computeInstance)}
}

func (p Place) String() string {
	if p.Instance == "" {
		return "the GPU at " + p.BusID
	}
	return fmt.Sprintf("MIG device %s of the GPU at %s", p.Instance, p.BusID)
}

// holds returns the devices whose nodes the container was passed, or is about to get. Privilege brings every node,
// so there only a device's own name counts. With all, that is a monitor or an allocator.
func (r *request) holds(catalog *cdi.Catalog, adjustment *api.ContainerAdjustment) (held []Hold) {
	named := map[string]bool{}
	if r.privileged && !r.wasPassedGPU() && len(r.annotated)+len(r.visible) <= maxListItems {
		for _, name := range slices.Concat(r.annotated, r.visible) {
			if _, id := splitName(name); id != "all" && catalog.Device(id) != nil {
				for _, node := range catalog.Device(id).Edits.DeviceNodes {
					named[node.Path] = true
				}
			}
		}
	}
	has := func(node discover.Node) bool {
		is := func(device *api.LinuxDevice) bool {
			return device.GetMajor() == int64(node.Major) && device.GetMinor() == int64(node.Minor) && device.GetType() == "c"
		}
		return named[node.Path] || (!r.privileged && slices.ContainsFunc(adjustment.GetLinux().GetDevices(), is)) ||
			slices.ContainsFunc(r.container.GetLinux().GetDevices(), func(device *api.LinuxDevice) bool { return is(device) && r.wasPassed(device) })
	}
	for _, gpu := range catalog.Driver().GPUs {
		if !has(gpu.Node) {
			continue
		}
		if !gpu.MIGMode {
			held = append(held, Hold{Place{BusID: gpu.BusID}, gpu.UUID})
		}
		for _, mig := range gpu.MIG {
			if has(mig.Capabilities[1]) {
				held = append(held, Hold{MIGPlace(gpu.BusID, mig.GPUInstance, mig.ComputeInstance), mig.UUID})
			}
		}
	}
	return held
}
