// Package monitor holds the daemon's metrics and serves them with its health.
package monitor

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
)

const prefix = "nri_nvidia_driver_"

// PartNRI is the connection to the runtime, which fails apart from any plan.
const PartNRI plan.Part = "nri"

// Monitor is safe for concurrent use.
type Monitor struct {
	registry *prometheus.Registry

	outcome atomic.Pointer[plan.Outcome]
	link    atomic.Pointer[status.Link]
	missed  atomic.Pointer[[]status.Missed]
	skipped atomic.Pointer[[]status.Skipped]
	api     atomic.Pointer[status.Trouble]

	// nriBeat is nil until the NRI loop has begun.
	heartbeat, nriBeat atomic.Pointer[time.Time]
	stuckCalls         atomic.Int32
	now                func() time.Time

	driver, gpus, failing     *prometheus.GaugeVec
	decisions, errors, healed *prometheus.CounterVec
	apiErrors, failedListings prometheus.Counter
	handler                   prometheus.Histogram
}

// New returns the monitor of a daemon of the given version.
func New(version string, droppedLines func() uint64) *Monitor {
	m := &Monitor{registry: prometheus.NewRegistry(), now: time.Now}
	m.outcome.Store(&plan.Outcome{})
	m.SetLink(status.Link{})
	m.SetMissed(nil)
	m.SetSkipped(nil)
	m.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	auto := promauto.With(m.registry)
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return auto.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + name, Help: help}, labels)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	flag := func(name, help string, value func() bool) {
		auto.NewGaugeFunc(
			prometheus.GaugeOpts{Name: prefix + name, Help: help},
			func() float64 { return number(value()) },
		)
	}
	gauge("build_info", "The version of nri-nvidia-driver.", "version").WithLabelValues(version).Set(1)
	flag(
		"module_loaded",
		"Whether the NVIDIA kernel module is loaded.",
		func() bool { return m.outcome.Load().Module != nil },
	)
	flag("serving", "Whether a usable driver is published.", func() bool { return m.outcome.Load().Catalog != nil })
	flag("connected", "Whether the plugin is registered with the runtime.", func() bool { return m.link.Load().Connected })
	flag("kept_out", "Whether the runtime fails to list its containers for the plugin. Delete or shrink any large ones.",
		func() bool { return !m.link.Load().Retry.IsZero() })
	m.driver = gauge("driver_info", "The version of the published driver.", "version")
	m.gpus = gauge("gpus", "GPUs of the published driver.", "state")
	m.failing = gauge("failing", "Whether a part of the work is failing now.", "part")
	m.errors = counter("errors_total", "Distinct failures of a part of the work.", "part")
	m.decisions = counter("decisions_total", "Containers decided on.", "outcome", "reason")
	auto.NewGaugeFunc(prometheus.GaugeOpts{
		Name: prefix + "missed_containers", Help: "Running containers that lack the driver they are entitled to.",
	}, func() float64 { return float64(len(*m.missed.Load())) })
	m.registry.MustRegister(
		newContainerSeries("missed_container_info", "One series for each missed container.", func(set func(status.Names, int)) {
			for _, missed := range *m.missed.Load() {
				set(missed.Names, 1)
			}
		}),
		newContainerSeries("large_container_bytes", "The largest containers that keep the plugin out. Delete or shrink them.",
			func(set func(status.Names, int)) {
				for _, large := range m.link.Load().Large {
					set(large.Names, large.Bytes)
				}
			}),
	)
	m.healed = counter("healed_containers_total", "Missed containers that were handed back to the kubelet.", "action")
	m.healed.WithLabelValues(string(Refused))
	m.healed.WithLabelValues(string(Restarted))
	m.failedListings = counter("synchronize_failures_total", "Times that the runtime failed to list its containers for the plugin.").
		WithLabelValues()
	m.apiErrors = counter("kubernetes_api_errors_total", "Requests to the Kubernetes API that failed.").WithLabelValues()
	auto.NewCounterFunc(prometheus.CounterOpts{
		Name: prefix + "log_lines_dropped_total", Help: "Log lines lost while the log was blocked.",
	}, func() float64 { return float64(droppedLines()) })
	m.handler = auto.NewHistogram(prometheus.HistogramOpts{
		Name: prefix + "handler_duration_seconds", Help: "Time to decide on one container.",
		Buckets: prometheus.ExponentialBuckets(10e-6, 4, 10),
	})
	m.Beat()
	return m
}

// Show makes the metrics and the health endpoints tell of an outcome.
func (m *Monitor) Show(outcome *plan.Outcome) {
	last := m.outcome.Swap(outcome)
	if last.Catalog != nil && (outcome.Catalog == nil || last.Module.Version != outcome.Module.Version) {
		m.driver.Reset()
	}
	if outcome.Catalog != nil {
		m.driver.WithLabelValues(outcome.Module.Version).Set(1)
	}
	healthy, faulty := outcome.CountGPUs()
	m.gpus.WithLabelValues("healthy").Set(float64(healthy))
	m.gpus.WithLabelValues("faulty").Set(float64(faulty))
}

// setFailing records a new failure of a part, or its recovery.
func (m *Monitor) setFailing(part plan.Part, failing bool) {
	m.failing.WithLabelValues(string(part)).Set(number(failing))
	m.errors.WithLabelValues(string(part)).Add(number(failing))
}

// Decisions returns the counter of one outcome for one reason.
func (m *Monitor) Decisions(outcome, reason string) prometheus.Counter {
	return m.decisions.WithLabelValues(outcome, reason)
}

// ObserveHandler records the time that one decision took.
func (m *Monitor) ObserveHandler(took time.Duration) { m.handler.Observe(took.Seconds()) }

func number(flag bool) float64 {
	if flag {
		return 1
	}
	return 0
}
