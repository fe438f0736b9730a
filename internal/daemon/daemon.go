// Package daemon keeps the published driver in step with the host, and serves
// it through NRI. All slow work happens here, apart from any container.
//
// Package observe reads the host and package plan decides. This one starts and ends
// the process's parts, does the work, and shows the outcome.
package daemon

import (
	"context"
	"errors"
	"io/fs"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/nri"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
)

const (
	// A driver is awaited closely, and so is a change that a running query may be in
	// the way of. Otherwise there is far more to watch, and less hurry.
	pollClosely = 250 * time.Millisecond
	pollServing = time.Second
)

// Process is what the program brings besides its settings.
type Process struct {
	Version string
	// Launcher is nil unless the runtime started us.
	Launcher *nri.Launcher
	// Log never blocks, and DroppedLines counts what it has lost instead.
	Log          logrus.FieldLogger
	DroppedLines func() uint64
	// OnReady is called once containers reach us, or have no need to.
	OnReady func()
}

// Run serves containers until ctx ends. What is published then stays, for the
// containers that use it and for the next instance.
func Run(ctx context.Context, cfg *config.Config, process Process) error {
	log := process.Log
	r, err := newReconciler(cfg, plan.Daemon, log)
	if err != nil {
		return err
	}
	defer r.close()
	m := monitor.New(process.Version, process.DroppedLines)
	r.status = &status.Server{Host: r.observer.Root, StateDir: cfg.StateDir, Report: m.Status}
	defer r.status.Close()
	if cfg.Listen != "" {
		server, err := m.Serve(cfg.Listen)
		if err != nil {
			return err
		}
		defer server.Close()
	}
	log.WithField("version", process.Version).Info("starting")

	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reporter := monitor.NewReporter(m, log)
	healer, connector := r.runtimeParts(ctx, cfg, m, reporter)
	connector.OnReady = process.OnReady
	serving.Go(func() { healer.Run(ctx) })
	ready := make(chan struct{})
	markReady := sync.OnceFunc(func() { close(ready) })
	serving.Go(func() {
		defer cancel()
		if process.Launcher != nil {
			connector.ServeLaunched(ctx, process.Launcher, ready)
			return
		}
		select {
		case <-ready:
			connector.Serve(ctx)
		case <-ctx.Done():
		}
	})

	modules := watchModules(ctx)
	display := &display{monitor: m, reporter: reporter, log: log}
	start := time.Now()
	announce := func(outcome *plan.Outcome) {
		display.show(outcome)
		healer.Review()
		if !outcome.NVML.LeftToPeer && (!errors.Is(outcome.Err, plan.ErrNotYet) || time.Since(start) > startTimeout) {
			markReady()
		}
	}
	for first := true; ctx.Err() == nil; first = false {
		outcome := r.reconcile(ctx, func(early *plan.Outcome) {
			// Containers are missed until we connect, but a new generation is worth its round.
			if first && early.Work.Build == nil {
				announce(early)
			}
		})
		if err := outcome.Problems[plan.PartDriver]; first && isFatal(err) {
			return err
		}
		announce(outcome)
		// The end of a query brings another reconcile, which would only take the memory back.
		if !first && !outcome.NVML.Asking {
			debug.FreeOSMemory()
		}
		r.awaitChange(ctx, modules, m.Beat)
	}
	serving.Wait()
	log.Info("stopped")
	return nil
}

// startTimeout is how long a start waits for a driver that has only just been written.
const startTimeout = 250 * time.Millisecond

// isFatal picks the errors that no change on the host would mend.
func isFatal(err error) bool {
	return errors.Is(err, publish.ErrNewerFormat) || errors.Is(err, fs.ErrPermission)
}

// awaitChange returns when there is a reason to reconcile, or ctx ends.
func (r *reconciler) awaitChange(ctx context.Context, modules <-chan struct{}, beat func()) {
	var wake <-chan time.Time
	if !r.outcome.Wake.IsZero() {
		wake = time.After(time.Until(r.outcome.Wake))
	}
	interval := pollServing
	if r.outcome.Catalog == nil || r.outcome.NVML.Asking {
		interval = pollClosely
	}
	for changed := false; !changed; changed = r.observer.Changed() {
		beat()
		select {
		case <-ctx.Done():
			return
		case <-wake:
			return
		case <-r.nvml.ended():
			return
		case <-modules:
		case <-time.After(interval):
		}
	}
}
