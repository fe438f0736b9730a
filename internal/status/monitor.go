// Package status is what a daemon shows of itself: its metrics, its health endpoints and its report to doctor.
// It takes plain values, and knows nothing of how they come about.
package status

import (
	"cmp"
	"crypto/rand"
	"errors"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/problem"
)

type Driver struct {
	// Loaded is set if the kernel module is, and Absent if it is known not to be.
	Loaded, Absent bool
	// Version is empty unless a driver is served.
	Version         string
	Healthy, Faulty int
	// Unready says why containers cannot rely on it.
	Unready string
	// Readiness is the driver's part of the node's.
	Readiness Readiness
	// PeerServes is set while another daemon has the driver that we lack.
	PeerServes bool
	// Overlooked says why it would serve no driver after the next reboot, though an earlier daemon has found one.
	Overlooked string
}

// Monitor is safe for concurrent use.
type Monitor struct {
	Metrics
	// Peers returns the reports of the node's other daemons, and Inventory asks for that. Both are set before Serve.
	Peers     func() []*Report
	Inventory func() Inventory
	// Changed is signalled when the readiness or the device plugin's part may have.
	Changed chan struct{}
	log     logrus.FieldLogger

	mutex  sync.Mutex
	driver Driver
	report Report
	// failures has the last message of each part, and beats the last sign of life of each loop.
	failures map[string]string
	beats    map[string]time.Time
	// StuckCalls counts the NRI calls that are long overdue.
	StuckCalls atomic.Int32
}

// NewMonitor returns the monitor of a daemon of the given version.
func NewMonitor(version string, log logrus.FieldLogger, droppedLines func() uint64) *Monitor {
	m := &Monitor{
		Peers: func() []*Report { return nil }, Inventory: func() Inventory { return Inventory{} }, Changed: make(chan struct{}, 1), log: log,
		driver: Driver{Unready: StillLooking, Readiness: Readiness{Starting, StillLooking}}, report: Report{ID: rand.Text()},
		failures: map[string]string{}, beats: map[string]time.Time{},
	}
	m.register(version, droppedLines)
	m.Beat(Watcher)
	return m
}

func set[T any](m *Monitor, field *T, value T) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	*field = value
}

func (m *Monitor) signal() {
	select {
	case m.Changed <- struct{}{}:
	default:
	}
}

func (m *Monitor) SetDriver(driver Driver) {
	set(m, &m.driver, driver)
	m.signal()
}

func (m *Monitor) SetLink(link Link) {
	set(m, &m.report.Link, link)
	m.signal()
}

// SetNodeStatus takes the result of writing the Node.
func (m *Monitor) SetNodeStatus(err error) {
	set(m, &m.report.NodeStatus, new(problem.Of(err)))
	m.SetPart("node-status", err)
}

// SetMissed records all containers that are missed now.
func (m *Monitor) SetMissed(missed []Missed) { set(m, &m.report.Missed, missed) }

// SetSkipped records all running containers that asked in vain.
func (m *Monitor) SetSkipped(skipped []Skipped) { set(m, &m.report.Skipped, skipped) }

// SetSettings takes the result of reading the config file again.
func (m *Monitor) SetSettings(err error) {
	set(m, &m.report.Settings, problem.Of(err))
	m.SetPart("settings", err)
}

// SetDevicePlugin also logs each note when it begins to hold.
func (m *Monitor) SetDevicePlugin(now DevicePlugin) {
	last := cmp.Or(m.Report().DevicePlugin, &DevicePlugin{})
	set(m, &m.report.DevicePlugin, &now)
	if !reflect.DeepEqual(*last, now) {
		m.signal()
	}
	for _, note := range now.Notes {
		if !slices.Contains(last.Notes, note) {
			m.log.WithField("fix", note.Fix).Info(note.Cause)
		}
	}
	for _, resource := range now.Resources {
		if !slices.Contains(last.Resources, resource) {
			m.log.WithField("unhealthy", resource.Unhealthy).Infof("offering %d of %s", resource.Healthy, resource.Name)
		}
	}
	var faults error
	for _, fault := range now.Faults {
		faults = errors.Join(faults, &fault)
	}
	m.SetPart("device-plugin", faults)
}

func (m *Monitor) Report() Report {
	_, report := m.read()
	return report
}

func (m *Monitor) read() (Driver, Report) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	report := m.report
	report.Readiness, report.Overlooked = readiness(m.driver, report), m.driver.Overlooked
	return m.driver, report
}

// SetPart takes the latest result of a part of the work. A failure is logged and counted once, however often it recurs.
func (m *Monitor) SetPart(part string, err error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	message := ""
	if err != nil {
		message = err.Error()
	}
	last, known := m.failures[part]
	if known && last == message {
		return
	}
	m.failures[part] = message
	m.failing.WithLabelValues(part).Set(number(err != nil))
	m.errors.WithLabelValues(part).Add(number(err != nil))
	if err != nil {
		m.log.WithField("part", part).Warn(message)
	} else if known {
		m.log.WithField("part", part).Info("no longer failing")
	}
}

// SetAPI takes the result of a request to the Kubernetes API. That is no part: requests are rare, so the last says little of now.
func (m *Monitor) SetAPI(err error) {
	trouble := problem.Of(err)
	if err != nil {
		trouble.Cause = "Events and restarts are held up: " + trouble.Cause
		m.apiErrors.Inc()
		if last := m.Report().API; last == nil || last.Cause == "" {
			m.log.WithField("fix", trouble.Fix).Warn(trouble.Cause)
		}
	}
	set(m, &m.report.API, &trouble)
}
