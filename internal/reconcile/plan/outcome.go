package plan

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/reconcile/modprobe"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

// Part names a piece of work that can fail by itself.
type Part string

// The parts, as the log and the metrics name them.
const (
	PartDriver       Part = "driver"
	PartFiles        Part = "files"
	PartRead         Part = "read"
	PartHook         Part = "hook"
	PartNVML         Part = "nvml"
	PartUVM          Part = "uvm"
	PartKernelLog    Part = "kernel-log"
	PartSockets      Part = "sockets"
	PartCDI          Part = "cdi"
	PartAllottedSpec Part = "allotted-spec"
	PartNodes        Part = "nodes"
	PartOperatorRoot Part = "operator-root"
	PartRelease      Part = "release"
)

var Parts = []Part{
	PartDriver, PartFiles, PartRead, PartHook, PartNVML, PartUVM, PartKernelLog, PartSockets, PartCDI, PartAllottedSpec,
	PartNodes, PartOperatorRoot, PartRelease,
}

// ErrNotYet stands for a driver that is about to be served.
var ErrNotYet error = &problem.Error{Cause: "the driver is still being installed", Fix: "try again in a moment"}

// Outcome is all that was decided. Nobody modifies one.
type Outcome struct {
	// Module has all that NVML has said of it. It is nil while none is loaded.
	Module *discover.Module
	// Idle says why this node is not served by design.
	Idle error
	// PeerServes is set while we have no driver, and the elected writer has.
	PeerServes bool
	// Allots is set while we are the node's device plugin. Unallottable then says why the runtime could give a pod no GPU.
	Allots       bool
	Unallottable error
	// Install is the files that are served, or that will be.
	Install    *discover.Install
	Generation *publish.Generation
	// Catalog is what containers get. While it is nil, Err says why.
	Catalog *cdi.Catalog
	Err     error
	// NoFiles is set if that is for want of files that fit the module.
	NoFiles bool
	// Overlooked says why we do not find files that an earlier daemon did, and that are still there.
	Overlooked error
	// FabricErr is set while the GPUs wait for the fabric manager.
	FabricErr error
	// Specs are those in force before the work is done.
	Specs   []specdir.File
	NVML    nvml.Status
	Modules modprobe.Status
	// NVMLLibrary is the host path of the NVML to ask, if there is one.
	NVMLLibrary string
	Problems    map[Part]error

	// Work has tasks that do not depend on each other, and so run at once.
	Work []Task
	// Wake is when to plan again even if the host has not changed, unless it is zero.
	Wake time.Time

	memory
}

// Pending reports whether the work has a task for a part.
func (o *Outcome) Pending(part Part) bool {
	return slices.ContainsFunc(o.Work, func(task Task) bool { return task.Part == part })
}

// Snapshot is what containers are decided on.
func (o *Outcome) Snapshot() inject.Snapshot {
	snapshot := inject.Snapshot{Catalog: o.Catalog, Err: o.Err, NamingMIG: o.NVML.NamingMIG, CUDAErr: o.FabricErr}
	if o.Module == nil || o.Catalog != nil {
		snapshot.MissingModules = o.Modules.Missing
	} else if o.Modules.Requested && errors.Is(o.Err, ErrNotYet) {
		// Whoever has waited for the module waits for its files too.
		snapshot.MissingModules = map[discover.ModuleName]error{discover.ModuleMain: nil}
	}
	if o.NVML.FoundNone {
		snapshot.CUDAErr = &problem.Error{
			Cause: "CUDA cannot work, as NVML finds no GPU on this node",
			Fix:   probe.WhereToLook + "; if nvidia-smi finds them on the host, set --nvml=off",
		}
	}
	return snapshot
}

// CountGPUs counts those of the driver that is served, and as faulty any that procfs cannot describe.
func (o *Outcome) CountGPUs() (healthy, faulty int) {
	module := cmp.Or(o.Module, &discover.Module{})
	faulty = unreadableGPUs(module) + len(module.Lost)
	if o.Catalog == nil {
		return 0, faulty
	}
	if !o.NVML.FoundNone {
		healthy = len(slices.DeleteFunc(slices.Clone(o.Module.GPUs), func(gpu discover.GPU) bool { return gpu.Fault != "" }))
	}
	return healthy, faulty + len(o.Module.GPUs) - healthy
}

// Faults has an error for each GPU and MIG instance that is refused to containers.
func (o *Outcome) Faults() (faults []error) {
	module := cmp.Or(o.Module, &discover.Module{})
	for _, busID := range module.Lost {
		faults = append(faults, discover.LostErr(busID))
	}
	for _, gpu := range module.GPUs {
		if gpu.Fault != "" {
			faults = append(faults, gpu.Err())
			continue
		}
		for i, mig := range gpu.MIG {
			if mig.Fault != "" && (i == 0 || gpu.MIG[i-1].GPUInstance != mig.GPUInstance) {
				faults = append(faults, gpu.MIGErr(&mig))
			}
		}
	}
	return faults
}
