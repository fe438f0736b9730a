// Package nvml decides when NVML is asked and how long its answer holds. Package probe asks it.
package nvml

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/discover"
)

// Owner is a process's one user of NVML. It never waits for a query that it has scheduled,
// and its methods are for one goroutine.
type Owner struct {
	Query func(context.Context, *discover.Module, discover.NVMLOptions) (*discover.Module, error)
	// Timeout is for one GPU.
	Timeout time.Duration
	// Vets is set for a device plugin, which offers a GPU only once NVML has had its say.
	Vets bool
	// Describes is set for a daemon that shows the GPUs on its Node.
	Describes bool
	// Saved is shared with other daemons. It may be nil.
	Saved interface {
		Load() *Answer
		Save(*Answer)
	}
	// Ended is signalled when a scheduled query has a result for Update. It needs a buffer.
	Ended chan struct{}
	load
}

// load is what holds for one load of the module.
type load struct {
	// kernel is the module as it was last seen, and library the file that was last offered.
	kernel  *discover.Module
	library string
	// lastSaved tells when another daemon has saved an answer.
	answer, lastSaved *Answer
	// inherited is set for an answer from before our start that lacks a MIG device.
	inherited, unsaved, asked, foundNone bool
	// doubted are the bus IDs of the GPUs that it is yet to find in order, and suspects those of them that have failed.
	doubted, suspects []string

	// cancel and results are set while a query runs.
	cancel             context.CancelFunc
	results            chan result
	quietAt, retryAt   time.Time
	failures, timeouts int
	err                error
}

type result struct {
	module *discover.Module
	err    error
}

// Status is how far NVML has got during this load of the module.
type Status struct {
	// Withheld says why it is not asked at all, and Err why the last query failed.
	Withheld, Err error
	Answered      bool
	// Awaited is set until its first result.
	Awaited bool
	// QuietAt is when the host will have been left alone for long enough to run it.
	QuietAt time.Time
	// NamesAwaited is set while its first result may still name devices that procfs cannot.
	NamesAwaited bool
	// NamingMIG is set while a MIG device has no name, and a query that should give it one is due or runs.
	NamingMIG bool
	// FoundNone holds from a result without any GPU until one with some.
	FoundNone bool
	// Unvetted has the bus IDs of the GPUs on which its first result is still to come.
	Unvetted []string
}

// Update returns the kernel's module, which is nil if none is loaded, with all that NVML has said of it.
func (o *Owner) Update(kernel *discover.Module, withheld error) (*discover.Module, Status) {
	select {
	case r := <-o.results:
		o.Stop()
		o.take(r)
	default:
	}
	if withheld != nil || kernel == nil {
		o.follow(nil)
		return kernel, Status{Withheld: withheld}
	}
	isNew := o.follow(kernel)
	o.share(isNew)
	module := kernel
	if o.answer != nil {
		module = withAnswer(kernel, &o.answer.Module)
	}
	if o.reasonToAsk() == "" {
		o.Stop()
		o.err, o.foundNone, o.failures = nil, false, 0
	}
	namingMIG := o.failures == 0 && hasMIG(module, unnamed)
	return module, Status{
		Unvetted: o.vet(module), Awaited: o.answer == nil && !o.asked, QuietAt: o.quietAt,
		Err: explain(o.err), Answered: o.answer != nil, FoundNone: o.foundNone, NamingMIG: namingMIG,
		NamesAwaited: (o.answer == nil && !o.asked && incomplete(kernel)) || (o.inherited && namingMIG),
	}
}

// Doubt has a GPU looked at anew, after a wait. A query that runs has begun too early.
func (o *Owner) Doubt(busID string, hasFailed bool, wait time.Duration) {
	o.Stop()
	if !o.Doubts(busID) {
		o.doubted = append(o.doubted, busID)
	}
	if hasFailed && !slices.Contains(o.suspects, busID) {
		o.suspects = append(o.suspects, busID)
	}
	o.failures, o.retryAt = 0, time.Now().Add(wait)
}

// Doubts is true from Doubt until NVML has found that GPU in order.
func (o *Owner) Doubts(busID string) bool { return slices.Contains(o.doubted, busID) }

func (o *Owner) options(library string) discover.NVMLOptions {
	return discover.NVMLOptions{Library: library, Timeout: o.timeout(), Suspects: slices.Clone(o.suspects)}
}

// vet returns the GPUs that NVML has yet to look at. Until it has looked again, an emptied one stays in MIG mode.
func (o *Owner) vet(module *discover.Module) (unvetted []string) {
	if !o.Vets {
		return nil
	}
	for i, gpu := range module.GPUs {
		if o.answer != nil && findGPU(&o.answer.Module, &gpu) != nil {
			module.GPUs[i].MIGMode = gpu.MIGMode || slices.Contains(o.answer.Emptied, gpu.BusID)
		} else if o.failures == 0 {
			unvetted = append(unvetted, gpu.BusID)
		}
	}
	return unvetted
}

// Schedule starts a query if one is due, and otherwise returns when one will be, or zero.
// library is the host path of the published NVML, or empty while there is none.
func (o *Owner) Schedule(ctx context.Context, library string, log logrus.FieldLogger) (due time.Time) {
	// An installer that has just written files may go on to reload the module.
	if quiet := time.Now().Add(quietAfterLoad); library != o.library && quiet.After(o.quietAt) {
		o.quietAt = quiet
	}
	o.library = library
	if library == "" || !o.canAsk() || o.Asking() || o.reasonToAsk() == "" {
		return due
	}
	if due = o.quietAt; (o.failures > 0 || len(o.doubted) > 0) && o.retryAt.After(due) {
		due = o.retryAt
	}
	if time.Now().Before(due) && !o.isHurried() {
		return due
	}
	kernel, options, results := o.kernel, o.options(library), make(chan result, 1)
	log.WithField("timeout", options.Timeout).Info("asking NVML, as " + o.reasonToAsk())
	ctx, o.cancel = context.WithCancel(ctx)
	o.results = results
	go func() {
		module, err := o.Query(ctx, kernel, options)
		results <- result{module, err}
		select {
		case o.Ended <- struct{}{}:
		default:
		}
	}()
	return time.Time{}
}

// AskNow is for a command, which a person waits for. The next Update has the result.
func (o *Owner) AskNow(ctx context.Context, library string) {
	if o.canAsk() {
		module, err := o.Query(ctx, o.kernel, o.options(library))
		o.take(result{module, err})
	}
}

// Asking reports whether a scheduled query runs.
func (o *Owner) Asking() bool { return o.results != nil }

// Stop kills that query, and drops its result.
func (o *Owner) Stop() {
	if o.Asking() {
		o.cancel()
		o.results = nil
	}
}

// canAsk is false while every GPU's file in procfs blocks, as NVML would too.
func (o *Owner) canAsk() bool {
	return o.kernel != nil && (len(o.kernel.GPUs) > 0 || len(o.kernel.Unreadable) == 0)
}

func (o *Owner) take(r result) {
	o.asked, o.err = true, r.err
	o.foundNone = errors.Is(r.err, probe.ErrNoGPU) || (o.foundNone && r.err != nil)
	if errors.Is(r.err, context.DeadlineExceeded) {
		o.timeouts++
	}
	if r.err == nil {
		o.answer, o.inherited, o.unsaved = &Answer{Load: o.kernel.Load, Module: *r.module, Revision: revision}, false, true
		o.doubted = slices.DeleteFunc(o.doubted, func(busID string) bool {
			// One that it could not judge has no facts.
			return !slices.ContainsFunc(r.module.GPUs, func(gpu discover.GPU) bool { return gpu.BusID == busID && (gpu.Fault != "" || gpu.Arch == "") })
		})
		o.suspects = slices.DeleteFunc(o.suspects, func(busID string) bool { return !o.Doubts(busID) })
	}
	if r.err != nil || incomplete(r.module) || o.doubtsMIG() || len(o.doubted) > 0 {
		o.backOff()
	} else {
		o.failures = 0
	}
}

func (o *Owner) backOff() {
	o.failures++
	pause := retry.After(o.failures)
	if o.err == nil && o.answer != nil && slices.ContainsFunc(o.answer.Module.GPUs, awaitsFabric) {
		pause = min(pause, fabricRetry)
	}
	o.retryAt = time.Now().Add(pause)
}

// follow notes what has changed since the last look, and ends a query that may be in somebody's way.
func (o *Owner) follow(kernel *discover.Module) (isNew bool) {
	if kernel == nil || o.kernel == nil || o.kernel.Load != kernel.Load || o.kernel.Version != kernel.Version {
		o.Stop()
		o.load = load{kernel: kernel, quietAt: time.Now().Add(quietAfterLoad)}
		return true
	}
	change := compareDevices(o.kernel, kernel)
	o.kernel = kernel
	if quiet := quietTime(change); quiet > 0 {
		o.quietAt = time.Now().Add(quiet)
	}
	if change.gainsNames() {
		o.failures, o.retryAt = 0, time.Time{}
	}
	if change.lost {
		o.Stop()
	}
	return false
}

// share takes an answer that another daemon has saved, forgets the devices that have gone, and saves ours.
func (o *Owner) share(isNew bool) {
	if o.Saved == nil {
		return
	}
	saved := o.Saved.Load()
	fits := saved != nil && saved.Load == o.kernel.Load && saved.Module.Version == o.kernel.Version
	if fits && !o.unsaved && !reflect.DeepEqual(saved, o.lastSaved) {
		o.answer, o.inherited = saved, isNew && compareDevices(&saved.Module, o.kernel).gainedMIG
		if incomplete(&saved.Module) {
			o.backOff()
		}
	}
	if o.lastSaved = saved; o.answer == nil {
		return
	}
	kept, changed := withoutGone(&o.answer.Module, o.kernel)
	o.answer = o.answer.followedBy(kept)
	// One that lacks what we could not read would take those names from a daemon that can.
	if (changed || o.unsaved || !fits) && len(kept.Unreadable) == 0 {
		o.Saved.Save(o.answer)
		o.lastSaved = o.Saved.Load()
	}
	o.unsaved = false
}

func explain(err error) error {
	if err == nil {
		return nil
	}
	consequence := "so only whole GPUs and what it said before are served"
	if errors.Is(err, probe.ErrNoGPU) {
		consequence = "so they count as faulty, and containers that were allotted one wait"
	}
	return problem.Wrap(problem.Extend(err, consequence), probe.WhereToLook)
}
