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

	mutex  sync.Mutex
	missed map[string]Missed
}

// New returns a plugin that is not connected yet.
func New(policy inject.Policy, snapshot func() inject.Snapshot, m *monitor.Monitor, log logrus.FieldLogger) *Plugin {
	// An alert on the first failure needs the series to exist before it.
	for _, reason := range []inject.Reason{inject.ReasonDriverRootMount, inject.ReasonAnnotation, inject.ReasonPrivileged,
		inject.ReasonDeviceNode, inject.ReasonDeviceMount, inject.ReasonTrustedNamespace} {
		m.Decisions(outcomeFailed, string(reason))
	}
	return &Plugin{policy: policy, snapshot: snapshot, monitor: m, log: log, backlog: make(chan func(), logBacklog)}
}

// The outcomes of a decision.
const (
	outcomeServed   = "served"
	outcomeFailed   = "failed"
	outcomeUnserved = "unserved"
	outcomeSkipped  = "skipped"
)

// CreateContainer adjusts a container, or fails its creation.
func (p *Plugin) CreateContainer(_ context.Context, pod *api.PodSandbox, container *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	start := time.Now()
	decision := inject.Decide(p.policy, p.snapshot(), pod, container)
	outcome, level := outcomeSkipped, logrus.InfoLevel
	switch {
	case decision.Err != nil:
		outcome, level = outcomeFailed, logrus.ErrorLevel
	case decision.Adjustment != nil:
		outcome = outcomeServed
	case len(decision.Notes) > 0:
		outcome, level = outcomeUnserved, logrus.WarnLevel
	}
	p.monitor.Decisions(outcome, string(decision.Reason)).Inc()
	p.monitor.ObserveHandler(time.Since(start))
	fields := logrus.Fields{"namespace": pod.GetNamespace(), "pod": pod.GetName(), "container": container.GetName(), "outcome": outcome, "reason": decision.Reason}
	if decision.Err != nil {
		fields[logrus.ErrorKey] = decision.Err
	}
	if len(decision.Notes) > 0 {
		fields["notes"] = strings.Join(decision.Notes, ". ")
	}
	p.later(func() { p.log.WithFields(fields).Log(level, "decided") })
	return decision.Adjustment, nil, decision.Err
}

// Synchronize reports the containers that were created while we were away.
func (p *Plugin) Synchronize(_ context.Context, pods []*api.PodSandbox, containers []*api.Container) ([]*api.ContainerUpdate, error) {
	missed := FindMissed(p.policy, p.snapshot(), pods, containers)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for id := range p.missed {
		p.forget(id)
	}
	p.missed = make(map[string]Missed, len(missed))
	for _, m := range missed {
		p.missed[m.ID] = m
		p.monitor.SetMissed(m.Namespace, m.Pod, m.Container, true)
	}
	p.monitor.SetConnected(true)
	p.later(func() {
		for _, m := range missed {
			p.log.WithFields(logrus.Fields{"namespace": m.Namespace, "pod": m.Pod, "container": m.Container, "remedy": m.Remedy()}).
				Error("a container was created without the driver while the plugin was away")
		}
		p.log.WithField("missed", len(missed)).Info("connected to the runtime")
	})
	return nil, nil
}

// StopContainer ends the report on a missed container.
func (p *Plugin) StopContainer(ctx context.Context, pod *api.PodSandbox, container *api.Container) ([]*api.ContainerUpdate, error) {
	return nil, p.RemoveContainer(ctx, pod, container)
}

// RemoveContainer does the same for one that never started.
func (p *Plugin) RemoveContainer(_ context.Context, _ *api.PodSandbox, container *api.Container) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.forget(container.GetId())
	return nil
}

func (p *Plugin) forget(id string) {
	if m, ok := p.missed[id]; ok {
		delete(p.missed, id)
		p.monitor.SetMissed(m.Namespace, m.Pod, m.Container, false)
	}
}

// later queues work on the log. A blocked log loses lines, never containers.
func (p *Plugin) later(write func()) {
	select {
	case p.backlog <- write:
	default:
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
