package nvml

import (
	"slices"
	"time"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/pkg/discover"
)

// A query wakes every GPU, and an unload, a MIG change or a reset fails while it
// runs. So there is one only for a reason, and only on a host that has been quiet.
//
// An unload or a reset cannot be foreseen, so one may still meet a query and need a second
// try. An unload that ends just as a query starts is undone, as NVML loads a missing module.

const (
	// After a load other modules follow, and an installer may unload them all again.
	quietAfterLoad = 5 * time.Second
	// Containers wait for the names of new MIG devices.
	quietAfterNewMIG = 2 * time.Second
	// A device that goes is likely the first step of an unload or of a MIG change.
	quietAfterLoss = time.Minute
)

var retry = backoff.Policy{First: 10 * time.Second, Factor: 2, Longest: 10 * time.Minute}

// fabricRetry is the longest pause while the fabric manager, which takes a minute at each boot, is all that lacks.
const fabricRetry = 20 * time.Second

// reasonToAsk names what procfs cannot answer, or is empty.
func (o *Owner) reasonToAsk() string {
	switch kernel, answer := o.kernel, o.answer; {
	case answer == nil:
		return "the module is new"
	case len(o.doubted) > 0:
		return "a GPU may have failed, or been reset"
	case o.Describes && answer.Revision < revision:
		return "the saved answer lacks what the Node is to show"
	case compareDevices(&answer.Module, kernel).gainsNames():
		return "a GPU or MIG device is new"
	case hasMIG(&answer.Module, func(mig discover.MIGDevice) bool { return mig.Index == unnumbered }):
		return "MIG devices may have new indices"
	case incomplete(withAnswer(kernel, &answer.Module)):
		return "a device was faulty, waited for the fabric or had no name"
	case o.doubtsMIG():
		return "a GPU may have left MIG mode, or a MIG device had no profile"
	}
	return ""
}

// doubtsMIG reports whether the device plugin holds something back that another answer may free. The mode shows nowhere else.
func (o *Owner) doubtsMIG() bool {
	said := &o.answer.Module
	return o.Vets && (len(o.answer.Emptied) > 0 || hasMIG(said, func(mig discover.MIGDevice) bool { return mig.Profile == "" }) ||
		slices.ContainsFunc(said.GPUs, func(gpu discover.GPU) bool { return gpu.MIGMode && len(gpu.MIG) == 0 }))
}

// isHurried is true of the first query if pods wait for it. They would hold the module just the same.
func (o *Owner) isHurried() bool { return o.Vets && o.kernel.UVM && o.answer == nil && !o.asked }

// quietTime is how long the host must be left alone after a change.
func quietTime(change deviceChange) time.Duration {
	switch {
	case change.gainedGPU, change.gainedNode:
		return quietAfterLoad
	case change.gainedMIG:
		return quietAfterNewMIG
	case change.lost:
		return quietAfterLoss
	}
	return 0
}

// timeout doubles after each query that ran out of time, since the next has to start all over.
func (o *Owner) timeout() time.Duration {
	first := probe.Timeout(o.Timeout, len(o.kernel.GPUs))
	return backoff.Policy{First: first, Factor: 2, Longest: 8 * first}.After(o.timeouts + 1)
}
