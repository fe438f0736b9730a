package cdi

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/internal/driver/layout"
)

// KindAllotted is what our device plugin's allocations name. No other program writes it, so it is never withdrawn for another's spec.
const KindAllotted = "nri-nvidia-driver/gpu"

// AllottedAnnotation, with a resource's name after it, lists a container's devices of that kind. Only a device plugin can annotate a container.
const AllottedAnnotation = "cdi.k8s.io/nri-nvidia-driver_"

// AllottedName names a GPU or a MIG device in the spec of KindAllotted, with a memory limit in MiB or with 0.
// The kubelet keeps it for the life of a pod, so it holds nothing that a reboot changes.
func AllottedName(uuid string, limit uint64) string {
	if limit == 0 {
		return uuid
	}
	return fmt.Sprintf("%s_%dMiB", uuid, limit)
}

// SplitAllottedName undoes AllottedName.
func SplitAllottedName(name string) (uuid string, limit uint64) {
	uuid, text, _ := strings.Cut(name, "_")
	limit, _ = strconv.ParseUint(strings.TrimSuffix(text, "MiB"), 10, 64)
	return uuid, limit
}

// AllottedSpec returns the spec of KindAllotted, in which each whole GPU also comes with each of the limits.
// It has only the devices on which CUDA can run, and is nil if there is none.
func (c *Catalog) AllottedSpec(limits []uint64) *specs.Spec {
	spec := &specs.Spec{Kind: KindAllotted, ContainerEdits: specs.ContainerEdits{DeviceNodes: c.common.DeviceNodes}}
	add := func(uuid string, limit uint64) {
		device := c.Device(uuid)
		if device == nil {
			return
		}
		edits := c.specEdits(device)
		if limit > 0 && c.CanLimitMemory() {
			hook := edits.Hooks[len(edits.Hooks)-1]
			hook.Args = append(hook.Args, fmt.Sprintf("--%s=%d", hookcall.CeilingFlag, limit))
		}
		spec.Devices = append(spec.Devices, specs.Device{Name: AllottedName(uuid, limit), ContainerEdits: edits})
	}
	limits = slices.Compact(slices.Sorted(slices.Values(append([]uint64{0}, limits...))))
	for _, gpu := range c.Driver().GPUs {
		if gpu.Fault != "" {
			continue
		}
		for _, mig := range gpu.MIG {
			if mig.Fault == "" {
				add(mig.UUID, 0)
			}
		}
		for _, limit := range limits {
			if !gpu.MIGMode {
				add(gpu.UUID, limit)
			}
		}
	}
	if len(spec.Devices) == 0 {
		return nil
	}
	spec.ContainerEdits.Hooks = hookCall(c.hook, c.common.Hooks[0].Args[1:], []string{layout.AllottedFlag})
	// Or NVIDIA's runtime, where a pod has it, would add every GPU that the image's variable names.
	spec.ContainerEdits.Env = []string{"NVIDIA_VISIBLE_DEVICES=void"}
	spec.Version, _ = specs.MinimumRequiredVersion(spec)
	return spec
}
