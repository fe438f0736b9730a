// Package missed deals with the containers that were created without us, since NRI fails open.
//
// Each is inspected and reported. One that was allotted a GPU is refused if it has not started,
// and otherwise restarted. The methods that NRI's callbacks use only keep a list; Run does the slow work.
package missed

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

// Config is all that a Healer reads and acts on.
type Config struct {
	// Restart allows running containers to be killed, and MaxAge is the age from which one may hold work.
	Restart  bool
	MaxAge   time.Duration
	StateDir string
	Policy   func() inject.Policy
	Snapshot func() inject.Snapshot
	// LoadModules asks for the kernel modules without which a restart would be of no use.
	LoadModules func([]discover.ModuleName)

	Processes interface {
		Inspect(presence.Target) (presence.Inspection, error)
	}
	Runtime interface {
		Kill(ctx context.Context, id string, approve func() error) error
		HasEnded(ctx context.Context, id string) bool
	}
	ClaimRestart func(podUID, container string) (first bool, err error)
	// Events may be nil, and so may CheckRestart unless containers are restarted.
	Events       Events
	CheckRestart func(ctx context.Context, pod kube.Pod, container string) (kube.RestartCheck, error)

	Monitor *status.Monitor
	Log     logrus.FieldLogger
}

// Healer is safe for concurrent use.
type Healer struct {
	Config
	// steady is set while a container that the kubelet makes again would reach us.
	steady atomic.Bool
	wake   chan struct{}

	// mutex guards the maps, and is never held during I/O.
	mutex sync.Mutex
	// created has our decisions on the containers that have yet to start, by ID.
	created map[string]inject.Outcome
	// suspects are those, by ID, that have started and whose spec lacks the driver.
	suspects map[string]*suspect
	// refused has the containers that we served, and then refused all the same, until their successor starts.
	refused map[slot]bool
}

func NewHealer(config Config) *Healer {
	return &Healer{
		Config: config, wake: make(chan struct{}, 1),
		created: map[string]inject.Outcome{}, suspects: map[string]*suspect{}, refused: map[slot]bool{},
	}
}

// decide tells what a container would get if it were created now.
func (h *Healer) decide(c Container) inject.Decision {
	return inject.Decide(h.Policy(), h.Snapshot(), c.Pod, c.Spec)
}

// Synchronize takes the containers that have started, with our decision on each, as we connect.
func (h *Healer) Synchronize(containers map[Container]inject.Decision) {
	found := map[string]*suspect{}
	for c, decision := range containers {
		s := &suspect{Container: c, cause: causeAway, since: time.Now()}
		if c.Spec.GetState() == api.ContainerState_CONTAINER_CREATED {
			s.due = s.since.Add(retry.First)
		}
		if decision.LacksDriver() {
			found[c.Spec.GetId()] = s
		} else if inject.IsOptional(c.Spec) && !decision.Declines {
			s.cause, found[c.Spec.GetId()] = causeHook, s
		}
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for id, known := range h.suspects {
		if found[id] != nil {
			found[id] = known
		}
	}
	h.suspects = found
	clear(h.created)
	clear(h.refused)
	h.showMissed()
	h.Review()
}

// Created takes our decision on a new container.
func (h *Healer) Created(id string, outcome inject.Outcome) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.created[id] = outcome
}

// Ended forgets a container that has stopped, or never will start.
func (h *Healer) Ended(id string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	delete(h.created, id)
	if h.suspects[id] != nil {
		delete(h.suspects, id)
		h.showMissed()
	}
}

// SetSteady says whether the NRI connection has lasted.
func (h *Healer) SetSteady(steady bool) {
	h.steady.Store(steady)
	h.Review()
}

// Review has every suspect judged again. Call it after each new snapshot.
func (h *Healer) Review() {
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// showMissed needs the mutex.
func (h *Healer) showMissed() {
	var missed []status.Missed
	for _, s := range h.suspects {
		if s.missed != nil {
			missed = append(missed, *s.missed)
		}
	}
	slices.SortFunc(missed, func(a, b status.Missed) int { return a.Compare(b.Names) })
	h.Monitor.SetMissed(missed)
}

// restartAnnotation lets a pod say whether its missed containers may be refused or killed.
const restartAnnotation = "nri-nvidia-driver/restart-missed"

const (
	ReasonRefused = "GPUDriverRefused"
	// Incomplete begins the message of that reason.
	ReasonIncomplete, Incomplete = "GPUDriverIncomplete", "This container gets the GPU driver, but "
	reasonMissed                 = "GPUDriverMissed"
	reasonRestarted              = "GPUDriverRestarted"
)

const (
	optedOut    = "its pod has the annotation " + restartAnnotation + ` with a value other than "true", or had at its start`
	notAllotted = "nobody allotted it a GPU, and its pod lacks the annotation " + restartAnnotation + "=true"
)

// Container is one as NRI describes it.
type Container struct {
	Pod  *api.PodSandbox
	Spec *api.Container
}

type Events interface {
	Warn(pod kube.Pod, container, reason, message string)
}

func (c Container) Names() status.Names {
	return status.Names{Namespace: c.Pod.GetNamespace(), Pod: c.Pod.GetName(), Container: c.Spec.GetName()}
}

// Warn writes an Event on its pod, unless events is nil.
func (c Container) Warn(events Events, reason, message string) {
	if events != nil {
		events.Warn(c.KubePod(), c.Spec.GetName(), reason, message)
	}
}

func (c Container) KubePod() kube.Pod {
	return kube.Pod{Namespace: c.Pod.GetNamespace(), Name: c.Pod.GetName(), UID: c.Pod.GetUid()}
}

// slot is shared by a container and those that the kubelet makes to replace it.
type slot struct{ podUID, name string }

func (c Container) slot() slot { return slot{c.Pod.GetUid(), c.Spec.GetName()} }

// exemption returns why a missed container must be neither refused nor killed, or "". An inspection
// cannot prove that it does no useful work, so that takes an allotment or its pod's word.
func exemption(decision inject.Decision, annotations map[string]string) string {
	switch value, given := annotations[restartAnnotation]; {
	case strings.EqualFold(strings.TrimSpace(value), "true"):
		return ""
	case given:
		return optedOut
	case !decision.Allotted:
		return notAllotted
	}
	return ""
}
