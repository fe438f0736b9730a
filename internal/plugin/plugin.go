// Package plugin is the NRI edge around package inject.
//
// containerd calls plugins one at a time under one lock, and drops one that
// takes two seconds. So the callbacks here read a snapshot, decide, and leave
// even their logging to another goroutine.
package plugin

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/pkg/inject"
)

// logBacklog is how many log entries may wait for a slow reader.
const logBacklog = 4096

// Plugin serves containers from the latest snapshot.
type Plugin struct {
	policy   inject.Policy
	snapshot func() inject.Snapshot
	monitor  *monitor.Monitor
	log      logrus.FieldLogger
	backlog  chan func()
	// synchronized takes a token each time that the runtime has accepted us.
	synchronized chan struct{}

	// mutex guards these maps, which are keyed by container ID.
	mutex  sync.Mutex
	missed map[string]Missed
	// unserved holds the containers that started when there was no driver to give.
	unserved map[string]created
}

// New returns a plugin that is not connected yet.
func New(policy inject.Policy, snapshot func() inject.Snapshot, m *monitor.Monitor, log logrus.FieldLogger) *Plugin {
	// An alert on the first failure needs the series to exist before it.
	for _, reason := range []inject.Reason{inject.ReasonDriverRootMount, inject.ReasonAnnotation, inject.ReasonPrivileged,
		inject.ReasonDeviceNode, inject.ReasonDeviceMount, inject.ReasonTrustedNamespace} {
		m.Decisions(string(inject.OutcomeFailed), string(reason))
	}
	return &Plugin{
		policy: policy, snapshot: snapshot, monitor: m, log: log, backlog: make(chan func(), logBacklog),
		synchronized: make(chan struct{}, 1), missed: map[string]Missed{}, unserved: map[string]created{},
	}
}

var logLevels = map[inject.Outcome]logrus.Level{
	inject.OutcomeServed: logrus.InfoLevel, inject.OutcomeSkipped: logrus.InfoLevel,
	inject.OutcomeUnserved: logrus.WarnLevel, inject.OutcomeFailed: logrus.ErrorLevel,
}

// CreateContainer adjusts a container, or fails its creation.
func (p *Plugin) CreateContainer(
	_ context.Context, pod *api.PodSandbox, container *api.Container,
) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	start := time.Now()
	decision := inject.Decide(p.policy, p.snapshot(), pod, container)
	outcome := decision.Outcome()
	if outcome == inject.OutcomeUnserved {
		p.track(created{pod, container})
	}
	p.monitor.Decisions(string(outcome), string(decision.Reason)).Inc()
	p.monitor.ObserveHandler(time.Since(start))
	fields := logrus.Fields{
		"namespace": pod.GetNamespace(), "pod": pod.GetName(), "container": container.GetName(),
		"outcome": outcome, "reason": decision.Reason,
	}
	if decision.Err != nil {
		fields[logrus.ErrorKey] = decision.Err
	}
	if len(decision.Notes) > 0 {
		fields["notes"] = strings.Join(decision.Notes, ". ")
	}
	p.later(1, func() { p.log.WithFields(fields).Log(logLevels[outcome], "decided") })
	return decision.Adjustment, nil, decision.Err
}

// later queues the writing of some lines. A blocked log loses lines, never containers.
func (p *Plugin) later(lines int, write func()) {
	select {
	case p.backlog <- write:
	default:
		p.monitor.CountDroppedLines(lines)
	}
}

// startLog writes the backlog until the result is called.
func (p *Plugin) startLog() (stop func()) {
	var logging sync.WaitGroup
	stopped := make(chan struct{})
	logging.Go(func() { p.writeLog(stopped) })
	return func() {
		close(stopped)
		logging.Wait()
	}
}

// writeLog empties the backlog until stop is closed, and once more then.
func (p *Plugin) writeLog(stop <-chan struct{}) {
	for {
		select {
		case write := <-p.backlog:
			write()
		case <-stop:
			for len(p.backlog) > 0 {
				(<-p.backlog)()
			}
			return
		}
	}
}
