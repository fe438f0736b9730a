package daemon

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
)

// display turns outcomes into log lines, metrics and health.
type display struct {
	monitor *status.Monitor
	log     logrus.FieldLogger
	last    []string
}

func (d *display) show(outcome *plan.Outcome) {
	d.monitor.SetDriver(summarize(outcome))
	for _, part := range plan.Parts {
		d.monitor.SetPart(string(part), outcome.Problems[part])
	}
	current := notices(outcome)
	for _, notice := range current {
		if !slices.Contains(d.last, notice) {
			d.log.Info(notice)
		}
	}
	d.last = current
}

func summarize(outcome *plan.Outcome) status.Driver {
	driver := status.Driver{Loaded: outcome.Module != nil, Absent: errors.Is(outcome.Err, discover.ErrNoModule)}
	driver.Readiness, driver.PeerServes = readinessOf(outcome), outcome.PeerServes
	if outcome.Overlooked != nil {
		driver.Overlooked = outcome.Overlooked.Error()
	}
	driver.Healthy, driver.Faulty = outcome.CountGPUs()
	if outcome.Catalog != nil {
		driver.Version = outcome.Module.Version
	}
	switch {
	case outcome.Module == nil:
		driver.Unready = "cannot tell whether the kernel module is loaded; see the log, or run doctor"
	case outcome.Catalog == nil:
		driver.Unready = "the kernel module is loaded but the driver is unusable; see the log, or run doctor"
	case outcome.NVML.NamesAwaited:
		driver.Unready = status.StillLooking
	case outcome.Problems[plan.PartUVM] != nil:
		driver.Unready = outcome.Problems[plan.PartUVM].Error()
	}
	return driver
}

// notices are what holds of an outcome. Each is logged when it begins to.
func notices(outcome *plan.Outcome) (all []string) {
	switch {
	case outcome.Idle != nil:
		return []string{"idle, as " + outcome.Idle.Error()}
	case errors.Is(outcome.Err, discover.ErrNoModule):
		return []string{"waiting, as " + problem.Of(outcome.Err).Cause}
	case errors.Is(outcome.Err, plan.ErrNotYet):
		return []string{"waiting for the driver that is being installed"}
	case outcome.Catalog == nil:
		return nil
	}
	driver, migDevices := outcome.Catalog.Driver(), 0
	for _, gpu := range driver.GPUs {
		migDevices += len(gpu.MIG)
	}
	for _, fault := range outcome.Faults() {
		all = append(all, problem.Of(fault).Cause)
	}
	for _, spec := range outcome.Specs {
		if spec.Foreign {
			all = append(all, fmt.Sprintf("%q defines %s, so our spec of that kind is not written", spec.Path, spec.Kind))
		}
	}
	if outcome.NVML.Withheld != nil {
		all = append(all, outcome.NVML.Withheld.Error())
	} else if outcome.NVML.Answered {
		all = append(all, "NVML has answered")
	}
	return append(append(all, driver.Warnings...), fmt.Sprintf("serving driver %s with %d GPUs and %d MIG devices from %s, found under %s",
		driver.Version, len(driver.GPUs), migDevices, outcome.Generation.Dir, driver.Root))
}
