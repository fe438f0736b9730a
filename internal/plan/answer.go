package plan

import (
	"cmp"
	"slices"
	"strings"

	"nri-nvidia-driver/pkg/discover"
)

// What NVML said of a GPU or a MIG device holds for as long as that device exists.

// withAnswer returns the kernel's module with the names and facts of an answer.
func withAnswer(kernel, answer *discover.Module) *discover.Module {
	merged := *kernel
	merged.CUDAVersion, merged.GPUs = answer.CUDAVersion, slices.Clone(kernel.GPUs)
	// Its indices and those of procfs cannot be mixed.
	indexed := !compareDevices(answer, kernel).gainedGPU
	for i := range merged.GPUs {
		gpu := &merged.GPUs[i]
		said := findGPU(answer, gpu)
		if said == nil {
			continue
		}
		gpu.UUID, gpu.Brand, gpu.Arch, gpu.Fault = cmp.Or(said.UUID, gpu.UUID), said.Brand, said.Arch, said.Fault
		gpu.MIGMode, gpu.MIG = gpu.MIGMode || said.MIGMode, slices.Clone(gpu.MIG)
		if indexed {
			gpu.Index = said.Index
		}
		for j := range gpu.MIG {
			if named := findMIG(said, gpu.MIG[j]); named != nil {
				gpu.MIG[j].UUID, gpu.MIG[j].Index, gpu.MIG[j].Graphics = named.UUID, named.Index, named.Graphics
			}
		}
	}
	slices.SortFunc(merged.GPUs, func(a, b discover.GPU) int { return a.Index - b.Index })
	return &merged
}

// withoutGone drops the devices that the kernel no longer has, since one that comes
// in their place is another device.
func withoutGone(answer, kernel *discover.Module) (kept discover.Module, changed bool) {
	kept = *answer
	kept.GPUs = nil
	for _, said := range answer.GPUs {
		if hidden(kernel, &said) {
			kept.GPUs = append(kept.GPUs, said)
			continue
		}
		gpu := findGPU(kernel, &said)
		if gpu == nil {
			changed = true
			continue
		}
		left := slices.DeleteFunc(
			slices.Clone(said.MIG),
			func(mig discover.MIGDevice) bool { return findMIG(gpu, mig) == nil },
		)
		if len(left) < len(said.MIG) {
			// The mode may be turned off next, which shows nowhere.
			said.MIG, said.MIGMode, changed = left, false, true
		}
		kept.GPUs = append(kept.GPUs, said)
	}
	return kept, changed
}

// incomplete reports whether a device is faulty or has no name.
func incomplete(module *discover.Module) bool {
	return slices.ContainsFunc(module.GPUs, func(gpu discover.GPU) bool {
		return gpu.Fault != "" || gpu.UUID == "" ||
			slices.ContainsFunc(gpu.MIG, func(mig discover.MIGDevice) bool { return mig.UUID == "" })
	})
}

// deviceChange is the difference between two views of one load of the module. The
// nodes are those that its other modules bring.
type deviceChange struct {
	gainedGPU, gainedMIG, gainedNode bool
	lost                             bool
}

func (c deviceChange) gainsNames() bool { return c.gainedGPU || c.gainedMIG }

func compareDevices(before, after *discover.Module) deviceChange {
	change := gains(before, after)
	inSight := *before
	inSight.GPUs = slices.DeleteFunc(
		slices.Clone(before.GPUs),
		func(gpu discover.GPU) bool { return hidden(after, &gpu) },
	)
	change.lost = gains(after, &inSight) != deviceChange{}
	return change
}

func gains(before, after *discover.Module) (change deviceChange) {
	change.gainedNode = hasNewNode(before.Control, after.Control)
	for _, gpu := range after.GPUs {
		known := findGPU(before, &gpu)
		if known == nil {
			change.gainedGPU = true
			continue
		}
		change.gainedNode = change.gainedNode || hasNewNode(known.DRM, gpu.DRM)
		for _, mig := range gpu.MIG {
			change.gainedMIG = change.gainedMIG || findMIG(known, mig) == nil
		}
	}
	return change
}

func hasNewNode(before, after []discover.Node) bool {
	return slices.ContainsFunc(after, func(node discover.Node) bool {
		return !slices.ContainsFunc(before, func(known discover.Node) bool {
			return known.Major == node.Major && known.Minor == node.Minor
		})
	})
}

func findGPU(module *discover.Module, gpu *discover.GPU) *discover.GPU {
	for i, other := range module.GPUs {
		sameCard := other.UUID == "" || gpu.UUID == "" || strings.EqualFold(other.UUID, gpu.UUID)
		if other.BusID == gpu.BusID && other.Node.Minor == gpu.Node.Minor && sameCard {
			return &module.GPUs[i]
		}
	}
	return nil
}

func findMIG(gpu *discover.GPU, mig discover.MIGDevice) *discover.MIGDevice {
	for i, other := range gpu.MIG {
		if other.GPUInstance == mig.GPUInstance && other.ComputeInstance == mig.ComputeInstance {
			return &gpu.MIG[i]
		}
	}
	return nil
}
