// Package daemon keeps the published driver in step with the host, and serves
// it through NRI. All slow work happens here, apart from any container.
package daemon

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/plugin"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/specdir"
	"nri-nvidia-driver/pkg/cdi"
)

const (
	// A driver is awaited closely. Once it is served there is far more to watch, and less hurry.
	pollWaiting = 250 * time.Millisecond
	pollServing = time.Second
)

// Run serves containers until ctx ends. What is published then stays, for the
// containers that use it and for the next instance.
func Run(ctx context.Context, cfg *config.Config, version string, log logrus.FieldLogger) error {
	inherited, err := plugin.Inherited()
	if err != nil {
		return err
	}
	w, err := newWatcher(cfg, monitor.New(version), log)
	if err != nil {
		return err
	}
	defer w.close()
	w.daemon = true
	if cfg.Listen != "" {
		server, err := w.monitor.Serve(cfg.Listen)
		if err != nil {
			return err
		}
		defer server.Close()
	}
	log.WithField("version", version).Info("starting")
	if err := w.start(ctx); errors.Is(err, publish.ErrNewerFormat) || errors.Is(err, fs.ErrPermission) {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	nri := plugin.New(cfg.Policy, w.snapshot, w.monitor, log)
	var serving sync.WaitGroup
	serving.Go(func() {
		defer cancel()
		dial := func() (net.Conn, error) { return plugin.Dial(w.root, cfg.NRISocket) }
		nri.Serve(ctx, inherited, dial, w.reporter)
	})
	w.follow(ctx, nri.ReviewUnserved)
	serving.Wait()
	log.Info("stopped")
	return nil
}

// Publish does the daemon's work once, and returns the driver's description.
// With writeSpecs it also returns the specs that are in force.
func Publish(ctx context.Context, cfg *config.Config, writeSpecs bool, log logrus.FieldLogger) (*cdi.Catalog, []specdir.File, error) {
	w, err := newWatcher(cfg, monitor.New(""), log)
	if err != nil {
		return nil, nil, err
	}
	defer w.close()
	w.skipSpecs = !writeSpecs
	if err := w.start(ctx); err != nil {
		return nil, nil, err
	}
	return w.snapshot().Catalog, w.specs, w.specsErr
}

// start makes the first snapshot, giving a driver that has only just been
// written the time to settle.
func (w *watcher) start(ctx context.Context) error {
	err := w.reconcile(ctx)
	if errors.Is(err, errSettling) {
		time.Sleep(settleTime)
		err = w.reconcile(ctx)
	}
	return err
}

// follow reconciles whenever the host changes or a retry is due, and then calls changed.
func (w *watcher) follow(ctx context.Context, changed func()) {
	for {
		interval := pollServing
		if w.snapshot().Catalog == nil || w.nvml.awaited() {
			interval = pollWaiting
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		w.monitor.Beat()
		if w.due() {
			_ = w.reconcile(ctx) // reported there
			changed()
			debug.FreeOSMemory()
		}
	}
}
