package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/internal/specdir"
	"nri-nvidia-driver/internal/watch"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

// retryInterval applies to failures whose end no watched file would show.
const retryInterval = 2 * time.Second

// watcher turns the host's state into snapshots. Only snapshot may be called
// from another goroutine.
type watcher struct {
	cfg      *config.Config
	host     *discover.Host
	root     *rootfs.Root
	monitor  *monitor.Monitor
	reporter *monitor.Reporter
	log      logrus.FieldLogger
	// daemon is false for a single run, which waits for NVML and announces nothing.
	daemon    bool
	skipSpecs bool

	current atomic.Pointer[inject.Snapshot]
	nvml    nvmlState

	hookSource    string
	hookInstalled bool
	presence      *os.File
	// filesErr says why the host could not supply the generation that is being served.
	filesErr error
	// unusedSince tells when each generation was first found to be of no use.
	unusedSince map[string]time.Time
	specs       []specdir.File
	specsErr    error

	// published watches what we wrote, as host watches what it read.
	published *watch.Set
	retryAt   time.Time
	announced map[string]string
}

func newWatcher(cfg *config.Config, m *monitor.Monitor, log logrus.FieldLogger) (*watcher, error) {
	hook, err := publish.FindHook()
	if err != nil {
		return nil, err
	}
	host, err := discover.Open(cfg.Discover)
	if err != nil {
		return nil, err
	}
	root, err := rootfs.OpenHost(cfg.Discover.HostRoot)
	if err != nil {
		host.Close()
		return nil, err
	}
	w := &watcher{
		cfg: cfg, host: host, root: root, monitor: m, reporter: monitor.NewReporter(m, log), log: log,
		hookSource: hook, published: watch.New(root), announced: map[string]string{},
	}
	w.current.Store(&inject.Snapshot{})
	return w, nil
}

func (w *watcher) close() {
	w.nvml.reset()
	if w.presence != nil {
		w.presence.Close()
	}
	w.root.Close()
	w.host.Close()
}

func (w *watcher) snapshot() inject.Snapshot { return *w.current.Load() }

func (w *watcher) due() bool {
	return (!w.retryAt.IsZero() && time.Now().After(w.retryAt)) || w.nvml.due() || w.host.Changed() || w.published.Changed()
}

func (w *watcher) retryIn(wait time.Duration) {
	if at := time.Now().Add(wait); w.retryAt.IsZero() || at.Before(w.retryAt) {
		w.retryAt = at
	}
}

// reconcile makes the next snapshot, and returns why it has no driver, if so.
func (w *watcher) reconcile(ctx context.Context) error {
	w.published.Reset()
	w.retryAt, w.filesErr = time.Time{}, nil
	module, err := w.host.Module()
	generation, err := w.publishFiles(module, err)
	w.reporter.Report(monitor.PartFiles, w.filesErr)

	var driver *discover.Driver
	next := inject.Snapshot{Err: err}
	if err == nil {
		driver = &discover.Driver{Module: *w.askNVML(ctx, module, generation), Install: generation.Install, Shares: w.host.Shares(generation.Install.Root)}
		hook, _ := publish.HookPaths(w.cfg.StateDir)
		next.Catalog = cdi.Describe(driver, generation.Tree(), hook)
	} else {
		w.nvml.reset()
		w.reporter.Report(monitor.PartNVML, nil)
	}
	w.current.Store(&next)
	if !errors.Is(err, publish.ErrNewerFormat) {
		w.publishSpecs(next.Catalog)
	}
	w.monitor.SetDriver(module != nil, driver, !w.nvml.awaited(), w.nvml.foundNone)
	if w.daemon {
		w.describe(driver, generation, err)
	}
	return err
}

// describe logs the state of the driver when it changes.
func (w *watcher) describe(driver *discover.Driver, generation *publish.Generation, err error) {
	if errors.Is(err, discover.ErrNoModule) {
		// Normal on a node with no GPU, and while an installer is at work.
		w.reporter.Report(monitor.PartDriver, nil)
		reason, _ := errors.AsType[*discover.Error](err)
		w.announce("driver", w.log, "waiting, as "+reason.Cause)
		return
	}
	if errors.Is(err, errSettling) {
		// Neither a failure nor the end of one.
		w.announce("driver", w.log, "waiting for the driver that is being installed")
		return
	}
	if w.reporter.Report(monitor.PartDriver, err); err != nil {
		delete(w.announced, "driver")
		return
	}
	migDevices := 0
	for _, gpu := range driver.GPUs {
		migDevices += len(gpu.MIG)
		if gpu.Fault != "" {
			w.announce(gpu.BusID, w.log, fmt.Sprintf("GPU %d at %s is unusable: %s", gpu.Index, gpu.BusID, gpu.Fault))
		}
	}
	for _, warning := range driver.Warnings {
		w.announce(warning, w.log, warning)
	}
	w.announce("driver", w.log.WithFields(logrus.Fields{"root": driver.Root, "uvm": driver.UVM}),
		fmt.Sprintf("serving driver %s with %d GPUs and %d MIG devices from %s", driver.Version, len(driver.GPUs), migDevices, generation.Dir))
}

// announce logs a message unless it was the last one on its topic.
func (w *watcher) announce(topic string, log logrus.FieldLogger, message string) {
	if w.announced[topic] != message {
		w.announced[topic] = message
		log.Info(message)
	}
}
