package daemon

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/reconcile"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

// maxRounds is a backstop. A plan runs out of work in three or four.
const maxRounds = 10

// reconciler observes, plans and applies. Only current may be read from another goroutine.
type reconciler struct {
	observer *reconcile.Observer
	nvml     *queries
	log      logrus.FieldLogger
	// hook is the program to install.
	hook      string
	skipSpecs bool

	// Only a daemon has these two.
	status   *status.Server
	presence *os.File
	outcome  *plan.Outcome
	current  atomic.Pointer[plan.Outcome]
}

func newReconciler(cfg *config.Config, role plan.Role, log logrus.FieldLogger) (*reconciler, error) {
	hook, err := publish.FindHook()
	if err != nil {
		return nil, err
	}
	observer, err := reconcile.Open(cfg, role)
	if err != nil {
		return nil, err
	}
	r := &reconciler{
		observer: observer,
		nvml:     &queries{ask: observer.AskNVML},
		log:      log,
		hook:     hook,
		outcome:  &plan.Outcome{},
	}
	r.current.Store(r.outcome)
	return r, nil
}

func (r *reconciler) close() {
	r.nvml.stop()
	if r.presence != nil {
		r.presence.Close()
	}
	r.observer.Close()
}

func (r *reconciler) snapshot() inject.Snapshot { return r.current.Load().Snapshot() }

// reconcile plans and works until nothing is left to do. An outcome that serves a driver
// goes to inPlace once its work has succeeded, ahead of the round that confirms it.
func (r *reconciler) reconcile(ctx context.Context, inPlace func(*plan.Outcome)) *plan.Outcome {
	access := r.openState()
	if access.State != nil {
		defer access.State.Close()
	}
	// Under the lock, so that no instance writes an older view over a newer one.
	seen := plan.Observation{Driver: r.observer.Driver(), NVML: r.nvml.take()}
	now := time.Now()
	for range maxRounds {
		seen.Published = r.observer.Published(access, seen.Driver)
		r.outcome = new(plan.Next(r.observer.Settings, *r.outcome, seen, now))
		// Before the work, so that nothing is offered while it is taken away.
		r.current.Store(r.outcome)
		if r.outcome.Work.None() {
			break
		}
		seen.Results, seen.NVML = r.apply(ctx, access.State, r.outcome.Work), nil
		if r.outcome.Work.OnlyAsks() {
			break
		}
		if r.outcome.Catalog != nil && errors.Join(slices.Collect(maps.Values(seen.Results))...) == nil {
			inPlace(r.outcome)
		}
	}
	return r.outcome
}

// openState mounts and locks the state directory, on a host that calls for one.
func (r *reconciler) openState() reconcile.Access {
	root, dir, daemon := r.observer.Root, r.observer.Settings.StateDir, r.observer.Settings.Role == plan.Daemon
	if r.presence == nil {
		if _, err := r.observer.Host.Module(); err != nil && (!daemon || !errors.Is(err, discover.ErrNoModule)) {
			return reconcile.Access{Err: err}
		}
	}
	if daemon {
		if err := publish.CheckPropagation(root, dir); err != nil {
			return reconcile.Access{Err: err, Presence: r.presence}
		}
	}
	state, err := publish.Open(root, dir)
	if err != nil || !daemon {
		return reconcile.Access{State: state, Err: err, Presence: r.presence}
	}
	// Anew each time, as the directory may have been rebuilt.
	presence, err := state.Announce()
	if err != nil {
		state.Close()
		return reconcile.Access{Err: err, Presence: r.presence}
	}
	if r.presence != nil {
		r.presence.Close()
	}
	r.presence = presence
	if err := r.status.Keep(); err != nil {
		r.log.WithError(err).Debug("doctor cannot ask us")
	}
	return reconcile.Access{State: state, Presence: presence}
}
