// Package reconcile keeps what is published in step with the host's driver: it observes, has package plan
// decide, and does the work. All that is slow happens here, apart from any container.
//
// Only what has been observed is offered, so a new generation takes one round to build and another to be served.
// The tests run the real loop on a model of a host, under a simulated clock and without root. Add a scenario
// to cases in cases_test.go, and a new kind of change to events in history_test.go, for the random histories.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/reconcile/health"
	"nri-nvidia-driver/internal/reconcile/modprobe"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/pkg/discover"
)

const (
	// maxRounds is a backstop. A plan runs out of work in three or four.
	maxRounds = 10
	// A driver is awaited closely, and so is a change that a running query may be in
	// the way of. Otherwise there is far more to watch, and less hurry.
	pollClosely = 250 * time.Millisecond
	pollServing = time.Second
)

// Host is all that the loop reads and changes. [Node] is the real one.
type Host interface {
	// Begin locks the state directory until End, and reads the driver.
	Begin() plan.Driver
	// Fabric returns why the GPUs wait for the fabric manager, given all that NVML has said.
	Fabric(*discover.Module) error
	// Published reads what is published, as it relates to that driver.
	Published(plan.Driver) plan.Published
	// Stand enters or leaves the elections of the writer and of the device plugin.
	Stand(servesDriver, allots bool)
	Publisher() plan.Publisher
	End()
	// Changed reports whether reading again may give something else.
	Changed() bool
}

// Loop is for one goroutine, but any may read its [Loop.Outcome].
type Loop struct {
	Host     Host
	NVML     *nvml.Owner
	Health   *health.Watcher
	Modules  *modprobe.Loader
	Settings plan.Settings
	Log      logrus.FieldLogger

	outcome atomic.Pointer[plan.Outcome]
	nvmlDue time.Time
}

var unplanned plan.Outcome

// Outcome returns the latest. Whatever serves containers reads its Snapshot, and nothing else of the loop.
func (l *Loop) Outcome() *plan.Outcome { return cmp.Or(l.outcome.Load(), &unplanned) }

// Reconcile plans and works until nothing is left to do. Each outcome goes to applied,
// if that is set, once its work has succeeded and ahead of the round that confirms it.
func (l *Loop) Reconcile(applied func(*plan.Outcome)) *plan.Outcome {
	l.Modules.Collect()
	// Under the lock, so that no daemon writes an older view over a newer one.
	seen := plan.Observation{Driver: l.Host.Begin(), NVML: l.Outcome().NVML}
	defer l.Host.End()
	if seen.IsKnown() {
		seen.Module, seen.NVML = l.NVML.Update(seen.Module, seen.NVMLWithheld)
		seen.Module = l.Health.Update(seen.Module, seen.NVML)
		seen.FabricErr = l.Host.Fabric(seen.Module)
		seen.Modules = l.Modules.Update(seen.Module, seen.InTransit(), seen.Modprobe)
	}
	now := time.Now()
	for range maxRounds {
		seen.Published = l.Host.Published(seen.Driver)
		outcome := new(plan.Next(l.Settings, *l.Outcome(), seen, now))
		// Before the work, so that nothing is offered while it is taken away.
		l.outcome.Store(outcome)
		l.Host.Stand(outcome.Catalog != nil, outcome.Allots)
		if len(outcome.Work) == 0 || l.Settings.DryRun {
			break
		}
		var working sync.WaitGroup
		errs := make([]error, len(outcome.Work))
		for i, task := range outcome.Work {
			working.Go(func() { errs[i] = task.Do(l.Host.Publisher()) })
		}
		working.Wait()
		seen.Results = map[plan.Part]error{}
		for i, task := range outcome.Work {
			seen.Results[task.Part] = errs[i]
		}
		if applied != nil && errors.Join(errs...) == nil {
			applied(outcome)
		}
	}
	return l.Outcome()
}

// Run follows the host until ctx ends, and passes each outcome to show. It calls beat at each poll, and built
// if its first step has built a generation. It has an error only if its first step meets one that no change on the host would fix.
func (l *Loop) Run(ctx context.Context, beat, built func(), show func(*plan.Outcome)) error {
	defer l.NVML.Stop()
	// Containers are missed until the first step is over, and it makes little garbage.
	gcPercent := debug.SetGCPercent(-1)
	outcome := l.Step(ctx, func(early *plan.Outcome) {
		// A new generation is worth the wait for its round.
		if early.Pending(plan.PartFiles) {
			built()
		} else if early.Catalog != nil {
			show(early)
		}
	})
	debug.SetGCPercent(gcPercent)
	if err := outcome.Problems[plan.PartDriver]; errors.Is(err, state.ErrNewerFormat) || errors.Is(err, fs.ErrPermission) {
		return err
	}
	show(outcome)
	for l.Await(ctx, beat); ctx.Err() == nil; l.Await(ctx, beat) {
		show(l.Step(ctx, nil))
		// The end of a query brings another step, which would only take the memory back.
		if !l.NVML.Asking() {
			debug.FreeOSMemory()
		}
	}
	return nil
}

// Step is a daemon's turn. It reconciles, and then starts modprobe and NVML in the background if they are due.
func (l *Loop) Step(ctx context.Context, applied func(*plan.Outcome)) *plan.Outcome {
	outcome := l.Reconcile(applied)
	l.Modules.Start(ctx, l.Log)
	l.nvmlDue = l.NVML.Schedule(ctx, outcome.NVMLLibrary, l.Log)
	l.Health.Asked()
	return outcome
}

// Due returns when to take the next step even if the host has not changed, or zero.
func (l *Loop) Due() time.Time {
	wake := l.Outcome().Wake
	if wake.IsZero() || (!l.nvmlDue.IsZero() && l.nvmlDue.Before(wake)) {
		return l.nvmlDue
	}
	return wake
}

// Await returns when there is a reason for a step, or ctx ends. It calls beat at each poll.
func (l *Loop) Await(ctx context.Context, beat func()) {
	var due <-chan time.Time
	if !l.Due().IsZero() {
		due = time.After(time.Until(l.Due()))
	}
	interval := pollServing
	if l.Outcome().Catalog == nil || l.NVML.Asking() {
		interval = pollClosely
	}
	for changed := false; !changed; changed = l.Health.Changed() || l.Host.Changed() {
		beat()
		select {
		case <-ctx.Done():
			return
		case <-due:
			return
		case <-l.NVML.Ended:
			return
		case <-l.Modules.Wake:
			return
		case <-time.After(interval):
		}
	}
}
