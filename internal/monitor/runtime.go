package monitor

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"nri-nvidia-driver/internal/status"
)

// Healing is what was done about a missed container.
type Healing string

// The values of the label "action".
const (
	Refused   Healing = "refused"
	Restarted Healing = "restarted"
)

// CountHealed records that a missed container was handed back to the kubelet.
func (m *Monitor) CountHealed(action Healing) { m.healed.WithLabelValues(string(action)).Inc() }

// CountFailedListing records that the runtime took us in, and then failed to list its containers.
func (m *Monitor) CountFailedListing() { m.failedListings.Inc() }

// SetLink records the state of the NRI connection.
func (m *Monitor) SetLink(link status.Link) { m.link.Store(&link) }

// SetMissed records all containers that are missed now.
func (m *Monitor) SetMissed(missed []status.Missed) { m.missed.Store(&missed) }

// SetSkipped records all running containers that asked in vain.
func (m *Monitor) SetSkipped(skipped []status.Skipped) { m.skipped.Store(&skipped) }

// Status is what doctor is told.
func (m *Monitor) Status() status.Report {
	return status.Report{Link: *m.link.Load(), Missed: *m.missed.Load(), Skipped: *m.skipped.Load(), API: m.api.Load()}
}

// containerSeries is a gauge with one series for each container of a list.
type containerSeries struct {
	desc   *prometheus.Desc
	values func(set func(status.Names, int))
}

func newContainerSeries(name, help string, values func(set func(status.Names, int))) containerSeries {
	labels := []string{"pod_namespace", "pod_name", "container_name"}
	return containerSeries{prometheus.NewDesc(prefix+name, help, labels, nil), values}
}

func (s containerSeries) Describe(descs chan<- *prometheus.Desc) { descs <- s.desc }

func (s containerSeries) Collect(metrics chan<- prometheus.Metric) {
	// A pod that is being replaced may share its names with the next.
	seen := map[[3]string]bool{}
	s.values(func(names status.Names, value int) {
		labels := [3]string{names.Namespace, names.Pod, names.Container}
		for i, label := range labels {
			labels[i] = strings.ToValidUTF8(label, "?")
		}
		if !seen[labels] {
			metrics <- prometheus.MustNewConstMetric(s.desc, prometheus.GaugeValue, float64(value), labels[:]...)
		}
		seen[labels] = true
	})
}
