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

var errNoGPU = &problem.Error{Cause: "the module has no GPU", Fix: discover.CheckKernelLog + ", and check that no other driver holds the card"}

// readinessOf says whether the driver can run CUDA.
func readinessOf(outcome *plan.Outcome) status.Readiness {
	switch module := outcome.Module; {
	case outcome.Idle != nil:
		return status.Because("", outcome.Idle)
	case errors.Is(outcome.Err, discover.ErrNoModule):
		return status.Because(status.NoModule, cmp.Or(explainMissing(outcome, discover.ModuleMain), outcome.Err))
	case errors.Is(outcome.Err, plan.ErrNotYet) && outcome.Problems[plan.PartDriver] == nil:
		return status.Because(status.Starting, outcome.Err)
	case outcome.NoFiles:
		return status.Because(status.DriverUnusable, outcome.Err)
	case module != nil && len(module.GPUs) == 0:
		return status.Because(status.NoHealthyGPU, cmp.Or[error](outcome.Problems[plan.PartRead], errNoGPU))
	case outcome.Catalog == nil:
		return status.Because(status.PluginFailing, cmp.Or(outcome.Problems[plan.PartDriver], outcome.Err))
	case outcome.Problems[plan.PartUVM] != nil:
		return status.Because(status.NoUVM, outcome.Problems[plan.PartUVM])
	case outcome.NVML.FoundNone && len(outcome.Faults()) == 0:
		return status.Because(status.NoHealthyGPU, outcome.Snapshot().NoneFound)
	}
	return readinessOfGPUs(outcome)
}

func readinessOfGPUs(outcome *plan.Outcome) status.Readiness {
	var faults []string
	for _, fault := range outcome.Faults() {
		faults = append(faults, problem.Of(fault).Cause)
	}
	healthy, faulty := outcome.CountGPUs()
	if len(faults) > 0 {
		faults[len(faults)-1] += "; " + problem.Of(outcome.Faults()[0]).Fix
	} else if faulty > 0 {
		faults = []string{cmp.Or[error](outcome.Problems[plan.PartRead], errNoGPU).Error()}
	}
	message := strings.Join(faults, ". ")
	switch {
	case outcome.NVML.FoundNone, !slices.ContainsFunc(outcome.Module.GPUs, isUsable):
		return status.Readiness{Reason: status.NoHealthyGPU, Message: message}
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
	return status.Readiness{Reason: status.Ready, Message: fmt.Sprintf("driver %s is served, and healthy GPUs: %d", outcome.Module.Version, healthy)}
}

func isUsable(gpu discover.GPU) bool {
	return gpu.Fault == "" && (len(gpu.MIG) == 0 || slices.ContainsFunc(gpu.MIG, func(mig discover.MIGDevice) bool { return mig.Fault == "" }))
}

// explainMissing returns why we do not load a module, if something keeps us from it.
func explainMissing(outcome *plan.Outcome, name discover.ModuleName) error {
	if obstacle := outcome.Modules.Missing[name]; obstacle != nil {
		return fmt.Errorf("%s: %w", problem.Of(outcome.Err).Cause, obstacle)
	}
	return nil
}
