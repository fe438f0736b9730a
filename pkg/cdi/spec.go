package cdi

import (
	"fmt"

	"tags.cncf.io/container-device-interface/pkg/cdi"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/pkg/discover"
)

// Spec returns the spec of KindGPU or KindManagement, at the lowest version of
// the format that fits.
func (c *Catalog) Spec(kind string) (*specs.Spec, error) {
	spec := &specs.Spec{Kind: kind, ContainerEdits: c.common}
	add := func(name string, device *Device) {
		if device != nil && len(device.GPUs) > 0 && device.GPUs[0].Fault == "" {
			spec.Devices = append(spec.Devices, specs.Device{Name: name, ContainerEdits: device.Edits})
		}
	}
	switch kind {
	case KindGPU:
		for _, name := range c.names {
			add(name, c.Device(name))
		}
	case KindManagement:
		add("all", c.management)
	default:
		return nil, fmt.Errorf("unknown kind %q; use %s or %s", kind, KindGPU, KindManagement)
	}
	// The driver with no GPU. CDI allows no device without edits.
	if control := c.common.DeviceNodes; len(control) > 0 && (kind == KindGPU || len(spec.Devices) == 0) {
		edits := specs.ContainerEdits{DeviceNodes: control[:1]}
		spec.Devices = append(spec.Devices, specs.Device{Name: "none", ContainerEdits: edits})
	}
	if len(spec.Devices) == 0 {
		return nil, &discover.Error{
			Cause: "the driver has no device node, and a CDI spec needs one",
			Fix:   "describe a driver that discover.Find has returned",
		}
	}
	if err := (&cdi.ContainerEdits{ContainerEdits: &spec.ContainerEdits}).Validate(); err != nil {
		return nil, err
	}
	var err error
	spec.Version, err = specs.MinimumRequiredVersion(spec)
	return spec, err
}
