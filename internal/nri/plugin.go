// Package nri is the NRI edge around packages inject and heal.
//
// containerd calls plugins one at a time under one lock, and drops one that
// takes two seconds. So the callbacks, which are all in this file, read a
// snapshot and decide. What is slow, they queue.
package nri

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/pkg/inject"
)

// Plugin serves containers from the latest snapshot.
type Plugin struct {
	// PeerServes reports whether another instance has the driver that we lack.
	PeerServes func() bool

	healer     *missed.Healer
	containers idSet
	config     atomic.Pointer[cri.Config]
}

// New returns a plugin for the healer's node, whose log must never block.
func New(healer *missed.Healer) *Plugin {
	// An alert on the first failure needs the series to exist before it.
	for _, reason := range []inject.Reason{inject.ReasonDriverRootMount, inject.ReasonAnnotation, inject.ReasonPrivileged,
		inject.ReasonDeviceNode, inject.ReasonDeviceMount, inject.ReasonTrustedNamespace, inject.ReasonSharedNamespace} {
		healer.Monitor.Decisions(string(inject.OutcomeFailed), string(reason))
	}
	p := &Plugin{healer: healer, PeerServes: func() bool { return false }}
	p.config.Store(&cri.Config{})
	return p
}

var logLevels = map[inject.Outcome]logrus.Level{
	inject.OutcomeServed: logrus.InfoLevel, inject.OutcomeSkipped: logrus.InfoLevel,
	inject.OutcomeUnserved: logrus.WarnLevel, inject.OutcomeFailed: logrus.ErrorLevel,
}

// Synchronize is told of the containers that exist as we connect.
func (p *Plugin) Synchronize(
	_ context.Context, pods []*api.PodSandbox, containers []*api.Container,
) ([]*api.ContainerUpdate, error) {
	p.containers.with(func(ids map[string]bool) {
		clear(ids)
		for _, container := range containers {
			ids[container.GetId()] = true
		}
	})
	p.healer.Listed(pods, containers)
	return nil, nil
}

// CreateContainer adjusts a container, or fails its creation.
func (p *Plugin) CreateContainer(
	_ context.Context, pod *api.PodSandbox, container *api.Container,
) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	node, start := &p.healer.Node, time.Now()
	decision := inject.Decide(node.Policy, node.Snapshot(), pod, container)
	leaveUnclaimed(decision.Adjustment)
	if decision.Err != nil && (p.PeerServes() || p.config.Load().IsNVIDIA(pod.GetRuntimeHandler())) {
		// If the other does not serve it after all, it is refused at its start.
		decision.Notes, decision.Err = []string{"left to another instance or to NVIDIA's runtime: " + errors.Unwrap(decision.Err).Error()}, nil
	} else {
		p.healer.Created(pod, container, decision)
	}
	outcome := decision.Outcome()
	node.Monitor.Decisions(string(outcome), string(decision.Reason)).Inc()
	node.Monitor.ObserveHandler(time.Since(start))
	fields := logrus.Fields{
		"namespace": pod.GetNamespace(), "pod": pod.GetName(), "container": container.GetName(),
		"outcome": outcome, "reason": decision.Reason,
	}
	if decision.Err != nil {
		fields[logrus.ErrorKey] = decision.Err
	}
	level := logLevels[outcome]
	if len(decision.Notes) > 0 {
		fields["notes"], level = strings.Join(decision.Notes, ". "), min(level, logrus.WarnLevel)
	}
	node.Log.WithFields(fields).Log(level, "decided")
	return decision.Adjustment, nil, decision.Err
}

// StartContainer refuses one that was created without the driver.
func (p *Plugin) StartContainer(_ context.Context, pod *api.PodSandbox, container *api.Container) error {
	p.containers.with(func(ids map[string]bool) { ids[container.GetId()] = true })
	return p.healer.Starting(pod, container)
}

// StopContainer ends the report on a missed container.
func (p *Plugin) StopContainer(
	_ context.Context, _ *api.PodSandbox, container *api.Container,
) ([]*api.ContainerUpdate, error) {
	p.healer.Ended(container.GetId())
	return nil, nil
}

// RemoveContainer forgets one that never started.
func (p *Plugin) RemoveContainer(_ context.Context, _ *api.PodSandbox, container *api.Container) error {
	p.containers.with(func(ids map[string]bool) { delete(ids, container.GetId()) })
	p.healer.Ended(container.GetId())
	return nil
}
