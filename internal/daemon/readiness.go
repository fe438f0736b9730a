package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
)

const noMIGDevice = "every GPU is in MIG mode and has no MIG device; make some, or turn the mode off"

var errNoGPU = &problem.Error{Cause: "the module has no GPU", Fix: discover.CheckKernelLog + ", and check that no other driver holds the card"}

// readinessOf says whether the driver can run CUDA.
func readinessOf(outcome *plan.Outcome) status.Readiness {
	switch module := outcome.Module; {
	case outcome.Idle != nil:
		return status.Because("", outcome.Idle)
	case errors.Is(outcome.Err, discover.ErrNoModule):
		return status.Because(status.NoModule, explainNoModule(outcome))
	case errors.Is(outcome.Err, plan.ErrNotYet) && outcome.Problems[plan.PartDriver] == nil:
		return status.Because(status.Starting, outcome.Err)
	case outcome.NoFiles:
		return status.Because(status.DriverUnusable, outcome.Err)
	case module != nil && len(module.GPUs)+len(module.Lost) == 0:
		return status.Because(status.NoHealthyGPU, cmp.Or[error](outcome.Problems[plan.PartRead], errNoGPU))
	case outcome.Catalog == nil:
		return status.Because(status.PluginFailing, cmp.Or(outcome.Problems[plan.PartDriver], outcome.Err))
	case outcome.Problems[plan.PartUVM] != nil:
		return status.Because(status.NoUVM, outcome.Problems[plan.PartUVM])
	case outcome.NVML.FoundNone && len(outcome.Faults()) == 0:
		return status.Because(status.NoHealthyGPU, outcome.Snapshot().CUDAErr)
	}
	return readinessOfGPUs(outcome)
}

func readinessOfGPUs(outcome *plan.Outcome) status.Readiness {
	var faults []string
	for _, fault := range outcome.Faults() {
		faults = append(faults, fault.Error())
	}
	healthy, faulty := outcome.CountGPUs()
	if len(faults) == 0 && faulty > 0 {
		faults = []string{cmp.Or[error](outcome.Problems[plan.PartRead], errNoGPU).Error()}
	}
	message := strings.Join(faults, ". ")
	switch {
	case outcome.NVML.FoundNone, !slices.ContainsFunc(outcome.Module.GPUs, func(gpu discover.GPU) bool { return isUsable(gpu, outcome.Allots) }):
		return status.Readiness{Reason: status.NoHealthyGPU, Message: cmp.Or(message, noMIGDevice)}
	case outcome.FabricErr != nil:
		return status.Because(status.FabricNotReady, outcome.FabricErr)
	case outcome.NVML.Awaited, outcome.NVML.NamesAwaited:
		return status.Readiness{Reason: status.Starting, Message: "NVML has yet to look at the GPUs"}
	case outcome.Allots && outcome.Problems[plan.PartAllottedSpec] != nil:
		return status.Because(status.PluginFailing, outcome.Problems[plan.PartAllottedSpec])
	case outcome.Allots && outcome.Unallottable != nil && !errors.Is(outcome.Unallottable, plan.ErrNotYet):
		return status.Because(status.Starting, outcome.Unallottable)
	case message != "":
		return status.Readiness{Reason: status.SomeGPUsFaulty, Message: message}
	}
	return status.Readiness{Reason: status.Ready, Message: fmt.Sprintf("driver %s, healthy GPUs: %d", outcome.Module.Version, healthy)}
}

// isUsable is true of a GPU in MIG mode with no device only if another allocator may make one when a pod comes.
func isUsable(gpu discover.GPU, weAllot bool) bool {
	if len(gpu.MIG) == 0 {
		return gpu.Fault == "" && (!gpu.MIGMode || !weAllot)
	}
	return gpu.Fault == "" && slices.ContainsFunc(gpu.MIG, func(mig discover.MIGDevice) bool { return mig.Fault == "" })
}

// explainNoModule says why we have not loaded it.
func explainNoModule(outcome *plan.Outcome) error {
	obstacle, isMissing := outcome.Modules.Missing[discover.ModuleMain]
	switch {
	case obstacle != nil:
		return fmt.Errorf("%s: %w", problem.Of(outcome.Err).Cause, obstacle)
	case isMissing:
		return &problem.Error{Cause: problem.Of(outcome.Err).Cause + ", and the first GPU container would wait for that", Fix: "have the host load nvidia and nvidia_uvm at boot"}
	}
	return outcome.Err
}
