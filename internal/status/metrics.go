package status

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const prefix = "nri_nvidia_driver_"

// Metrics are those that count events. The others are read from the monitor at each scrape.
type Metrics struct {
	// Decisions has the labels outcome and reason.
	Decisions                        *prometheus.CounterVec
	Refused, Restarted, SyncFailures prometheus.Counter
	HandlerSeconds                   prometheus.Histogram

	registry  *prometheus.Registry
	failing   *prometheus.GaugeVec
	errors    *prometheus.CounterVec
	apiErrors prometheus.Counter
}

func (m *Monitor) register(version string, droppedLines func() uint64) {
	m.registry = prometheus.NewRegistry()
	m.registry.MustRegister(prometheus.NewProcessCollector(prometheus.ProcessCollectorOpts{}), gauges{m, version}) //nolint:staticcheck // package collectors would link database/sql
	auto := promauto.With(m.registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	m.failing = auto.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + "failing", Help: "Whether a part of the work is failing now."}, []string{"part"})
	m.errors = counter("errors_total", "Distinct failures of a part of the work.", "part")
	m.Decisions = counter("decisions_total", "Containers decided on.", "outcome", "reason")
	healed := counter("healed_containers_total", "Missed containers that were handed back to the kubelet.", "action")
	m.Refused, m.Restarted = healed.WithLabelValues("refused"), healed.WithLabelValues("restarted")
	m.SyncFailures = counter("synchronize_failures_total", "NRI Synchronize calls that failed.").WithLabelValues()
	m.apiErrors = counter("kubernetes_api_errors_total", "Requests to the Kubernetes API that failed.").WithLabelValues()
	auto.NewCounterFunc(prometheus.CounterOpts{
		Name: prefix + "log_lines_dropped_total", Help: "Log lines lost while the log was blocked.",
	}, func() float64 { return float64(droppedLines()) })
	m.HandlerSeconds = auto.NewHistogram(prometheus.HistogramOpts{
		Name: prefix + "handler_duration_seconds", Help: "Time to decide on one container.",
		Buckets: prometheus.ExponentialBuckets(10e-6, 4, 10),
	})
}

// gauges collects the metrics that show the present state.
type gauges struct {
	*Monitor
	version string
}

func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(metrics chan<- prometheus.Metric) {
	// A pod that is being replaced may share its names with the next.
	sent := map[string]bool{}
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		if series := fmt.Sprint(name, labels); !sent[series] {
			sent[series] = true
			metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, labels), prometheus.GaugeValue, value)
		}
	}
	driver, report := g.read()
	gauge("build_info", "The version of nri-nvidia-driver.", 1, prometheus.Labels{"version": g.version})
	gauge("module_loaded", "Whether the NVIDIA kernel module is loaded.", number(driver.Loaded), nil)
	gauge("serving", "Whether a usable driver is published.", number(driver.Version != ""), nil)
	if driver.Version != "" {
		gauge("driver_info", "The version of the published driver.", 1, prometheus.Labels{"version": driver.Version})
	}
	for state, count := range map[string]int{"healthy": driver.Healthy, "faulty": driver.Faulty} {
		gauge("gpus", "GPUs of the published driver.", float64(count), prometheus.Labels{"state": state})
	}
	gauge("connected", "Whether the plugin is registered with the runtime.", number(report.Link.Connected), nil)
	if report.Link.Off {
		gauge("nri_off", "Set while the runtime has NRI off, and the device plugin does without.", 1, nil)
	}
	for _, resource := range cmp.Or(report.DevicePlugin, &DevicePlugin{}).Resources {
		for state, count := range map[string]int{"healthy": resource.Healthy, "unhealthy": resource.Unhealthy} {
			gauge("offered_devices", "Devices that the kubelet has from our device plugin.", float64(count), prometheus.Labels{"resource": resource.Name, "state": state})
		}
	}
	gauge("kept_out", "Whether the plugin backs off after a failed NRI Synchronize.", number(!report.Link.Retry.IsZero()), nil)
	for _, large := range report.Link.Large {
		gauge("large_container_bytes", "The largest containers that keep the plugin out. Delete or shrink them.", float64(large.Bytes), large.labels())
	}
	gauge("missed_containers", "Running containers that lack the driver they are entitled to.", float64(len(report.Missed)), nil)
	for _, missed := range report.Missed {
		gauge("missed_container_info", "One series for each missed container.", 1, missed.labels())
	}
	if reason := report.Readiness.Reason; reason != "" {
		gauge("gpu_ready", "Whether the node can run CUDA, with the reason of its GPUReady condition.", number(reason.Serves()), prometheus.Labels{"reason": string(reason)})
	}
	for _, device := range g.Inventory().Devices {
		device.collect(gauge)
	}
}

func (d Device) collect(gauge func(name, help string, value float64, labels prometheus.Labels)) {
	with := func(more prometheus.Labels) prometheus.Labels {
		labels := prometheus.Labels{"gpu": d.Name, "uuid": d.UUID}
		maps.Copy(labels, more)
		return labels
	}
	measured := func(name, help string, value *float64, more prometheus.Labels) {
		if value != nil {
			gauge(name, help, *value, with(more))
		}
	}
	gauge("gpu_healthy", "Whether a GPU or MIG device works.", number(d.Healthy), with(prometheus.Labels{"model": strings.ToValidUTF8(d.Model, "?"), "pci": d.BusID}))
	if d.MemoryBytes > 0 {
		gauge("gpu_memory_total_bytes", "Its memory.", float64(d.MemoryBytes), with(nil))
	}
	measured("gpu_memory_used_bytes", "A GPU's memory in use.", d.UsedBytes, nil)
	measured("gpu_utilization_ratio", "The part of the time in which a GPU runs a kernel.", d.Busy, nil)
	measured("gpu_temperature_celsius", "A GPU's temperature.", d.Celsius, nil)
	measured("gpu_power_watts", "The power that a GPU draws.", d.Watts, nil)
	for _, holder := range d.Holders {
		gauge("gpu_holder_info", "One series for each container that holds a GPU or MIG device.", 1, with(holder.labels()))
		measured("gpu_holder_memory_bytes", "The memory that it uses there.", holder.UsedBytes, holder.labels())
	}
}

func (n Names) labels() prometheus.Labels {
	valid := func(text string) string { return strings.ToValidUTF8(text, "?") }
	return prometheus.Labels{"pod_namespace": valid(n.Namespace), "pod_name": valid(n.Pod), "container_name": valid(n.Container)}
}

func number(flag bool) float64 {
	if flag {
		return 1
	}
	return 0
}
