package plugin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/pkg/inject"
)

// Missed is a container that lacks the driver it is entitled to.
type Missed struct {
	Namespace, Pod, Container string
}

// Remedy says what to do. We restart nothing: the container may hold work.
func (m Missed) Remedy() string {
	return fmt.Sprintf("recreate the pod: kubectl delete pod --namespace %q %q", m.Namespace, m.Pod)
}

// created is a container that exists already.
type created struct {
	pod       *api.PodSandbox
	container *api.Container
}

func unstopped(pods []*api.PodSandbox, containers []*api.Container) []created {
	podByID := make(map[string]*api.PodSandbox, len(pods))
	for _, pod := range pods {
		podByID[pod.GetId()] = pod
	}
	var all []created
	for _, container := range containers {
		if container.GetState() != api.ContainerState_CONTAINER_STOPPED {
			all = append(all, created{podByID[container.GetPodSandboxId()], container})
		}
	}
	return all
}

// standing tells whether a container would be served or refused if it were created
// now, or would be once there is a driver. One that was served has our mount.
func (c created) standing(policy inject.Policy, snapshot inject.Snapshot) (missed, unserved bool) {
	outcome := inject.Decide(policy, snapshot, c.pod, c.container).Outcome()
	missed = outcome == inject.OutcomeServed || outcome == inject.OutcomeFailed
	return missed, outcome == inject.OutcomeUnserved && snapshot.Catalog == nil
}

func (c created) names() Missed {
	return Missed{c.pod.GetNamespace(), c.pod.GetName(), c.container.GetName()}
}

// FindMissed picks the missed containers from a runtime's listing.
func FindMissed(
	policy inject.Policy, snapshot inject.Snapshot, pods []*api.PodSandbox, containers []*api.Container,
) []Missed {
	var found []Missed
	for _, c := range unstopped(pods, containers) {
		if missed, _ := c.standing(policy, snapshot); missed {
			found = append(found, c.names())
		}
	}
	return found
}

// Synchronize reports the containers that were created while we were away.
func (p *Plugin) Synchronize(
	_ context.Context, pods []*api.PodSandbox, containers []*api.Container,
) ([]*api.ContainerUpdate, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for id := range p.missed {
		p.forget(id)
	}
	clear(p.unserved)
	p.review(unstopped(pods, containers), "while the plugin was away")
	select {
	case p.synchronized <- struct{}{}:
	default:
	}
	count := len(p.missed)
	p.later(1, func() { p.log.WithField("missed", count).Info("connected to the runtime") })
	return nil, nil
}

const beforeTheDriver = "before there was one to give"

// ReviewUnserved reports the containers that a driver has come too late for.
// Call it after each new snapshot.
func (p *Plugin) ReviewUnserved() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	waiting := slices.Collect(maps.Values(p.unserved))
	clear(p.unserved)
	p.review(waiting, beforeTheDriver)
}

// track follows a container that starts unserved. The driver may have come meanwhile.
func (p *Plugin) track(c created) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.review([]created{c}, beforeTheDriver)
}

// review files containers as missed or unserved. The mutex must be held.
func (p *Plugin) review(containers []created, when string) {
	snapshot := p.snapshot()
	var found []Missed
	for _, c := range containers {
		switch missed, unserved := c.standing(p.policy, snapshot); {
		case missed:
			m := c.names()
			p.missed[c.container.GetId()], found = m, append(found, m)
			p.monitor.SetMissed(m.Namespace, m.Pod, m.Container, true)
		case unserved:
			p.unserved[c.container.GetId()] = c
		}
	}
	if len(found) == 0 {
		return
	}
	p.later(len(found), func() {
		for _, m := range found {
			p.log.WithFields(logrus.Fields{
				"namespace": m.Namespace, "pod": m.Pod, "container": m.Container, "remedy": m.Remedy(),
			}).Error("a container was created without the driver " + when)
		}
	})
}

// StopContainer ends the report on a missed container.
func (p *Plugin) StopContainer(
	ctx context.Context, pod *api.PodSandbox, container *api.Container,
) ([]*api.ContainerUpdate, error) {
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
	delete(p.unserved, id)
	if m, ok := p.missed[id]; ok {
		delete(p.missed, id)
		p.monitor.SetMissed(m.Namespace, m.Pod, m.Container, false)
	}
}
