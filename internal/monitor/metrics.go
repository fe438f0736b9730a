// Package monitor holds the daemon's metrics and serves them with its health.
package monitor

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"nri-nvidia-driver/internal/plan"
)

const prefix = "nri_nvidia_driver_"

// PartNRI is the connection to the runtime, which fails apart from any plan.
const PartNRI plan.Part = "nri"

// Monitor is safe for concurrent use.
type Monitor struct {
	registry *prometheus.Registry

	outcome   atomic.Pointer[plan.Outcome]
	connected atomic.Bool
	heartbeat atomic.Pointer[time.Time]
	now       func() time.Time

	driver, gpus, failing, missed *prometheus.GaugeVec
	missedTotal                   prometheus.Gauge
	decisions, errors             *prometheus.CounterVec
	droppedLines                  prometheus.Counter
	handler                       prometheus.Histogram
}

// New returns the monitor of a daemon of the given version.
func New(version string) *Monitor {
	m := &Monitor{registry: prometheus.NewRegistry(), now: time.Now}
	m.outcome.Store(&plan.Outcome{})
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
	flag("connected", "Whether the plugin is registered with the runtime.", m.connected.Load)
	m.driver = gauge("driver_info", "The version of the published driver.", "version")
	m.gpus = gauge("gpus", "GPUs of the published driver.", "state")
	m.failing = gauge("failing", "Whether a part of the work is failing now.", "part")
	m.errors = counter("errors_total", "Distinct failures of a part of the work.", "part")
	m.decisions = counter("decisions_total", "Containers decided on.", "outcome", "reason")
	m.missedTotal = gauge("missed_containers", "Running containers that lack the driver they are entitled to.").
		WithLabelValues()
	m.missed = gauge("missed_container_info", "One series for each missed container.",
		"pod_namespace", "pod_name", "container_name")
	m.droppedLines = counter("log_lines_dropped_total", "Log lines lost while the log was blocked.").WithLabelValues()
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

// SetConnected records whether the runtime is calling us.
func (m *Monitor) SetConnected(connected bool) { m.connected.Store(connected) }

// CountDroppedLines records log lines that were lost.
func (m *Monitor) CountDroppedLines(count int) { m.droppedLines.Add(float64(count)) }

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

// SetMissed records that a container was missed, or that it has since ended.
func (m *Monitor) SetMissed(namespace, pod, container string, missed bool) {
	labels := []string{namespace, pod, container}
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "?")
	}
	if missed {
		m.missed.WithLabelValues(labels...).Set(1)
		m.missedTotal.Inc()
	} else {
		m.missed.DeleteLabelValues(labels...)
		m.missedTotal.Dec()
	}
}

func number(flag bool) float64 {
	if flag {
		return 1
	}
	return 0
}
