package nvml

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"nri-nvidia-driver/pkg/discover"
)

// What NVML said of a GPU or a MIG device holds for as long as that device exists, except
// for its index, which changes when others come and go.

// Answer is what NVML said during one load of the module. It is saved so that
// daemons agree on it, and a new one need not wake the GPUs.
type Answer struct {
	Load   uint64          `json:"load"`
	Module discover.Module `json:"module"`
	// Emptied has the bus ID of each GPU that has since lost its last MIG device, and may have left MIG mode.
	Emptied []string `json:"emptied,omitempty"`
	// Revision rises when a release asks for more.
	Revision int `json:"revision,omitempty"`
}

// revision 1 has all that the Node's labels and condition need.
const revision = 1

// followedBy returns the answer with only the devices that are kept.
func (a *Answer) followedBy(kept discover.Module) *Answer {
	next := &Answer{Load: a.Load, Module: kept, Emptied: slices.Clone(a.Emptied), Revision: a.Revision}
	for _, gpu := range kept.GPUs {
		if before := findGPU(&a.Module, &gpu); before != nil && len(before.MIG) > 0 && len(gpu.MIG) == 0 {
			next.Emptied = append(next.Emptied, gpu.BusID)
		}
	}
	return next
}

// unnumbered is the index of a MIG device that nvidia-smi may number otherwise by now.
const unnumbered = -1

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
		gpu.NVLinks, gpu.MemoryMiB = said.NVLinks, said.MemoryMiB
		gpu.Model, gpu.MIGCapable, gpu.AwaitsFabric, gpu.Cleared = cmp.Or(said.Model, gpu.Model), said.MIGCapable, said.AwaitsFabric, said.Cleared
		if indexed {
			gpu.Index = said.Index
		}
		for j := range gpu.MIG {
			if mig, named := &gpu.MIG[j], findMIG(said, gpu.MIG[j]); named != nil {
				mig.UUID, mig.Index, mig.Profile, mig.Graphics = named.UUID, named.Index, named.Profile, named.Graphics
				mig.MemoryMiB = named.MemoryMiB
			}
		}
		if gainsMIG(said, gpu) {
			unnumber(gpu.MIG)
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
	var gone []int
	for _, said := range answer.GPUs {
		if isHidden(kernel, &said) {
			kept.GPUs = append(kept.GPUs, said)
			continue
		}
		gpu := findGPU(kernel, &said)
		if gpu == nil {
			gone, changed = append(gone, said.Index), true
			continue
		}
		left := slices.DeleteFunc(slices.Clone(said.MIG), func(mig discover.MIGDevice) bool {
			return !slices.ContainsFunc(gpu.MIG, func(other discover.MIGDevice) bool { return sameIDs(mig, other) })
		})
		if len(left) < len(said.MIG) {
			// The mode may be turned off next, which shows nowhere.
			said.MIG, said.MIGMode, changed = left, false, true
			unnumber(left)
		}
		kept.GPUs = append(kept.GPUs, said)
	}
	return kept, closeGaps(&kept, gone) || changed
}

// closeGaps numbers the GPUs as NVML does once some have gone: in the same order, from 0.
func closeGaps(answer *discover.Module, gone []int) (changed bool) {
	slices.SortFunc(answer.GPUs, func(a, b discover.GPU) int { return a.Index - b.Index })
	for index := range answer.GPUs {
		gpu := &answer.GPUs[index]
		if len(answer.Unreadable) > 0 {
			// A GPU that the answer lacks keeps its place.
			index = gpu.Index - len(slices.DeleteFunc(slices.Clone(gone), func(other int) bool { return other > gpu.Index }))
		}
		gpu.Index, changed = index, changed || gpu.Index != index
	}
	return changed
}

func unnumber(devices []discover.MIGDevice) {
	for i := range devices {
		devices[i].Index = unnumbered
	}
}

func hasMIG(module *discover.Module, matches func(discover.MIGDevice) bool) bool {
	return slices.ContainsFunc(module.GPUs, func(gpu discover.GPU) bool { return slices.ContainsFunc(gpu.MIG, matches) })
}

func unnamed(mig discover.MIGDevice) bool { return mig.UUID == "" }

func awaitsFabric(gpu discover.GPU) bool { return gpu.AwaitsFabric }

// incomplete reports whether a device is faulty, waits for the fabric or has no name.
func incomplete(module *discover.Module) bool {
	return hasMIG(module, unnamed) ||
		slices.ContainsFunc(module.GPUs, func(gpu discover.GPU) bool { return gpu.Fault != "" || gpu.AwaitsFabric || gpu.UUID == "" })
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
	readable := *before
	readable.GPUs = slices.DeleteFunc(slices.Clone(before.GPUs), func(gpu discover.GPU) bool { return isHidden(after, &gpu) })
	change.lost = gains(after, &readable) != deviceChange{}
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
		change.gainedMIG = change.gainedMIG || gainsMIG(known, &gpu)
	}
	return change
}

func gainsMIG(before, after *discover.GPU) bool {
	return slices.ContainsFunc(after.MIG, func(mig discover.MIGDevice) bool { return findMIG(before, mig) == nil })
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

// findMIG finds a device in an earlier view of its GPU. One that was made again with the same ids is another.
func findMIG(earlier *discover.GPU, mig discover.MIGDevice) *discover.MIGDevice {
	for i, other := range earlier.MIG {
		if sameIDs(mig, other) && mig.Entry.Outlasts(other.Entry) {
			return &earlier.MIG[i]
		}
	}
	return nil
}

func sameIDs(a, b discover.MIGDevice) bool {
	return a.GPUInstance == b.GPUInstance && a.ComputeInstance == b.ComputeInstance
}

// isHidden reports whether a GPU, or part of it, may be missing from a module only because one of its files is unreadable.
func isHidden(module *discover.Module, gpu *discover.GPU) bool {
	return slices.ContainsFunc(module.Unreadable, func(file string) bool {
		return strings.Contains(file, "/"+gpu.BusID+"/") || strings.Contains(file, fmt.Sprintf("/gpu%d/", gpu.Node.Minor))
	})
}
