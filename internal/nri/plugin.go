// Package nri serves containers through the runtime's Node Resource Interface, and stays connected to it.
//
// containerd calls plugins one at a time under one lock, and drops one that takes two seconds. So
// the callbacks, which are all in this file, read a snapshot and decide. What is slow, they queue.
package nri

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

// Healer is told of each container, and finds those that we missed.
type Healer interface {
	Synchronize(map[missed.Container]inject.Decision)
	Created(id string, outcome inject.Outcome)
	Starting(missed.Container, inject.Decision) error
	Ended(id string)
	SetSteady(bool)
}

// Config is all that a Plugin reads and tells.
type Config struct {
	Policy   func() inject.Policy
	Snapshot func() inject.Snapshot
	// FirstSnapshot is closed once Snapshot is worth reading. Until then a Synchronize waits, and containers with it.
	FirstSnapshot <-chan struct{}
	// PeerServes reports whether another daemon has the driver that we lack.
	PeerServes func() bool
	// LoadModules must never block.
	LoadModules func([]discover.ModuleName)
	Healer      Healer
	Runtime     Runtime
	Kubelet     Kubelet
	// Events may be nil, and then so may ReadRequests, which asks the Kubernetes API.
	Events       missed.Events
	ReadRequests func(context.Context, kube.Pod) kube.Requests
	Monitor      *status.Monitor
	// Log must never block.
	Log logrus.FieldLogger
}

// Plugin serves containers from the latest snapshot.
type Plugin struct {
	Config
	runtimeConfig atomic.Pointer[cri.Config]
	ungranted     chan ungranted

	mutex sync.Mutex
	// known has the IDs of the containers that the runtime has told us of.
	known map[string]bool
	// askers has the pod's UID of each, by ID, that has or wants a GPU, in a pod of NVIDIA's RuntimeClass.
	askers map[string]string
	// skipped are those, by skippedKey, that run and that another setting would have served.
	skipped map[string]status.Skipped
	holders map[slot]holder
}

func New(config Config) *Plugin {
	// An alert on the first failure needs the series to exist before it.
	for _, reason := range []inject.Reason{inject.ReasonDevicePlugin, inject.ReasonDriverRootMount, inject.ReasonAnnotation, inject.ReasonPrivileged,
		inject.ReasonDeviceNode, inject.ReasonDeviceMount, inject.ReasonTrustedNamespace, inject.ReasonSharedNamespace, inject.ReasonRuntimeClass} {
		config.Monitor.Decisions.WithLabelValues(string(inject.OutcomeFailed), string(reason))
	}
	p := &Plugin{
		Config: config, ungranted: make(chan ungranted, maxUngranted),
		known: map[string]bool{}, askers: map[string]string{}, skipped: map[string]status.Skipped{}, holders: map[slot]holder{},
	}
	p.runtimeConfig.Store(&cri.Config{})
	return p
}

var logLevels = map[inject.Outcome]logrus.Level{
	inject.OutcomeServed: logrus.InfoLevel, inject.OutcomeSkipped: logrus.InfoLevel, inject.OutcomeDeferred: logrus.InfoLevel,
	inject.OutcomeUnserved: logrus.WarnLevel, inject.OutcomeFailed: logrus.ErrorLevel,
}

// Synchronize is told of the containers that exist as we connect.
func (p *Plugin) Synchronize(_ context.Context, pods []*api.PodSandbox, specs []*api.Container) ([]*api.ContainerUpdate, error) {
	podByID := make(map[string]*api.PodSandbox, len(pods))
	for _, pod := range pods {
		podByID[pod.GetId()] = pod
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	clear(p.known)
	clear(p.askers)
	clear(p.skipped)
	clear(p.holders)
	started := map[missed.Container]inject.Decision{}
	for _, spec := range specs {
		c := missed.Container{Pod: podByID[spec.GetPodSandboxId()], Spec: spec}
		p.known[spec.GetId()] = true
		// One that is only created comes to StartContainer, unless it has a process and is past that already.
		if state := spec.GetState(); state == api.ContainerState_CONTAINER_STOPPED || (state == api.ContainerState_CONTAINER_CREATED && spec.GetPid() == 0) {
			continue
		}
		started[c] = inject.Decide(p.Policy(), p.Snapshot(), c.Pod, spec)
		p.remember(c, started[c])
	}
	p.showSkipped()
	p.Healer.Synchronize(started)
	return nil, nil
}

// CreateContainer adjusts a container, or fails its creation.
func (p *Plugin) CreateContainer(
	_ context.Context, pod *api.PodSandbox, spec *api.Container,
) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	c, start := missed.Container{Pod: pod, Spec: spec}, time.Now()
	decision := inject.Decide(p.Policy(), p.Snapshot(), pod, spec)
	// Nobody else would mend what is wrong with these.
	isFinal := decision.Reason == inject.ReasonDevicePlugin
	if err := p.hold(c, decision); err != nil {
		decision.Adjustment, decision.Err, isFinal = nil, err, true
	}
	p.LoadModules(decision.Modules)
	leaveUnclaimed(decision.Adjustment)
	switch {
	case decision.Err == nil:
		p.Healer.Created(spec.GetId(), decision.Outcome())
	case !isFinal && (p.PeerServes() || p.runtimeConfig.Load().IsNVIDIA(pod.GetRuntimeHandler())):
		// If the other does not serve it after all, it is refused at its start.
		decision.Notes, decision.Err = []string{"left to another instance or to NVIDIA's runtime: " + errors.Unwrap(decision.Err).Error()}, nil
	case decision.Outcome() == inject.OutcomeFailed:
		c.Warn(p.Events, missed.ReasonRefused, decision.Err.Error())
	}
	if len(decision.Shortfalls) > 0 {
		c.Warn(p.Events, missed.ReasonIncomplete, missed.Incomplete+strings.Join(decision.Shortfalls, ". "))
	}
	outcome := decision.Outcome()
	p.Monitor.Decisions.WithLabelValues(string(outcome), string(decision.Reason)).Inc()
	p.Monitor.HandlerSeconds.Observe(time.Since(start).Seconds())

	fields, level := c.Names().Fields(), logLevels[outcome]
	fields["outcome"], fields["reason"] = outcome, decision.Reason
	if names := nameGPUs(decision); names != "" {
		fields["gpus"] = names
	}
	if decision.Err != nil {
		fields[logrus.ErrorKey] = decision.Err
	}
	if len(decision.Notes) > 0 {
		fields["notes"], level = strings.Join(decision.Notes, ". "), min(level, logrus.WarnLevel)
	}
	p.Log.WithFields(fields).Log(level, "decided")
	return decision.Adjustment, nil, decision.Err
}

// StartContainer refuses one that was created without the driver.
func (p *Plugin) StartContainer(_ context.Context, pod *api.PodSandbox, spec *api.Container) error {
	slim([]*api.PodSandbox{pod}, []*api.Container{spec})
	c, decision := missed.Container{Pod: pod, Spec: spec}, inject.Decide(p.Policy(), p.Snapshot(), pod, spec)
	p.mutex.Lock()
	p.known[spec.GetId()] = true
	remedy := p.remember(c, decision)
	if remedy != nil {
		p.showSkipped()
	}
	p.mutex.Unlock()
	if remedy == nil && isDevicePlugin(c) {
		p.forgetSkipped(skippedKey(c))
	}
	p.noteUngranted(c, decision, remedy)
	return p.Healer.Starting(c, decision)
}

// remember keeps what doctor and later Events need of a container that has started, and reports what it has lost by our absence.
// It needs the mutex.
func (p *Plugin) remember(c missed.Container, decision inject.Decision) (remedy *status.Skipped) {
	warn := func(shortfall string) {
		p.Log.WithFields(c.Names().Fields()).Warn(shortfall)
		c.Warn(p.Events, missed.ReasonIncomplete, missed.Incomplete+shortfall)
	}
	if decision.LacksOnlyMemoryLimit() {
		warn(hookcall.NotEnforced + "it was created while the plugin was away, or an NRI plugin after ours has set them; " +
			"recreate the pod, or give that plugin an index below 90")
	}
	if decision.LacksClasses() {
		warn("it has its GPU but not all of its device classes, as it was created while the plugin was away or had other settings; recreate the pod")
	}
	p.started(c, decision)
	if decision.NamesClass && decision.Reason != inject.ReasonNoRequest {
		p.askers[c.Spec.GetId()] = c.Pod.GetUid()
	}
	if remedy = p.findRemedy(c, decision); remedy != nil {
		p.skipped[skippedKey(c)] = *remedy
	}
	return remedy
}

// StopContainer ends the reports on a container.
func (p *Plugin) StopContainer(_ context.Context, pod *api.PodSandbox, spec *api.Container) ([]*api.ContainerUpdate, error) {
	p.Healer.Ended(spec.GetId())
	p.stopped(missed.Container{Pod: pod, Spec: spec})
	p.forgetSkipped(spec.GetId())
	return nil, nil
}

// StopPodSandbox frees a pod's GPUs for another allocator.
func (p *Plugin) StopPodSandbox(_ context.Context, pod *api.PodSandbox) error {
	p.release(pod.GetId())
	p.forgetSkipped(pod.GetId())
	return nil
}

// RemoveContainer also comes for one that never started.
func (p *Plugin) RemoveContainer(ctx context.Context, pod *api.PodSandbox, spec *api.Container) error {
	p.mutex.Lock()
	delete(p.known, spec.GetId())
	delete(p.askers, spec.GetId())
	p.removed(missed.Container{Pod: pod, Spec: spec})
	p.mutex.Unlock()
	_, err := p.StopContainer(ctx, pod, spec)
	return err
}
