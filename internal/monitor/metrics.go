// Package monitor holds the daemon's metrics and serves them with its health.
package monitor

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"nri-nvidia-driver/pkg/discover"
)

const prefix = "nri_nvidia_driver_"

// Part names a piece of work that can fail by itself.
type Part string

// The parts.
const (
	PartDriver       Part = "driver"
	PartFiles        Part = "files"
	PartNVML         Part = "nvml"
	PartCDI          Part = "cdi"
	PartNodes        Part = "nodes"
	PartOperatorRoot Part = "operator-root"
	PartRelease      Part = "release"
	PartNRI          Part = "nri"
)

// Monitor is safe for concurrent use.
type Monitor struct {
	registry *prometheus.Registry

	moduleLoaded, serving, connected, settled atomic.Bool
	heartbeat                                 atomic.Pointer[time.Time]

	driver, gpus, failing, missed *prometheus.GaugeVec
	missedTotal                   prometheus.Gauge
	decisions, errors             *prometheus.CounterVec
	handler                       prometheus.Histogram
}

// New returns the monitor of a daemon of the given version.
func New(version string) *Monitor {
	m := &Monitor{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	auto := promauto.With(m.registry)
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return auto.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + name, Help: help}, labels)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	flag := func(name, help string, value *atomic.Bool) {
		auto.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help}, func() float64 { return number(value.Load()) })
	}
	gauge("build_info", "The version of nri-nvidia-driver.", "version").WithLabelValues(version).Set(1)
	flag("module_loaded", "Whether the NVIDIA kernel module is loaded.", &m.moduleLoaded)
	flag("serving", "Whether a usable driver is published.", &m.serving)
	flag("connected", "Whether the plugin is registered with the runtime.", &m.connected)
	m.driver = gauge("driver_info", "The version of the published driver.", "version")
	m.gpus = gauge("gpus", "GPUs of the published driver.", "state")
	m.failing = gauge("failing", "Whether a part of the work is failing now.", "part")
	m.errors = counter("errors_total", "Distinct failures of a part of the work.", "part")
	m.decisions = counter("decisions_total", "Containers decided on.", "outcome", "reason")
	m.missedTotal = gauge("missed_containers", "Running containers that lack the driver they are entitled to.").WithLabelValues()
	m.missed = gauge("missed_container_info", "One series for each missed container.", "pod_namespace", "pod_name", "container_name")
	m.handler = auto.NewHistogram(prometheus.HistogramOpts{
		Name: prefix + "handler_duration_seconds", Help: "Time to decide on one container.",
		Buckets: prometheus.ExponentialBuckets(10e-6, 4, 10),
	})
	m.Beat()
	return m
}

// SetDriver records the node's driver, which is nil if none is usable.
// settled is false while NVML is still expected to add to it. With noGPUWorks,
// all count as faulty.
func (m *Monitor) SetDriver(moduleLoaded bool, driver *discover.Driver, settled, noGPUWorks bool) {
	m.moduleLoaded.Store(moduleLoaded)
	m.serving.Store(driver != nil)
	m.settled.Store(settled)
	m.driver.Reset()
	counts := map[bool]float64{}
	if driver != nil {
		m.driver.WithLabelValues(driver.Version).Set(1)
		for _, gpu := range driver.GPUs {
			counts[gpu.Fault == "" && !noGPUWorks]++
		}
	}
	m.gpus.WithLabelValues("healthy").Set(counts[true])
	m.gpus.WithLabelValues("faulty").Set(counts[false])
}

// SetConnected records whether the runtime is calling us.
func (m *Monitor) SetConnected(connected bool) { m.connected.Store(connected) }

// SetFailing records a new failure of a part, or its recovery.
func (m *Monitor) SetFailing(part Part, failing bool) {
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
	labels := []string{strings.ToValidUTF8(namespace, "?"), strings.ToValidUTF8(pod, "?"), strings.ToValidUTF8(container, "?")}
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
