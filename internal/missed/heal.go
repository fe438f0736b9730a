// Package missed deals with the containers that were created without us, since NRI fails open.
//
// Each is looked into and reported. One that was allotted a GPU is refused if it has not started,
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
	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/inject"
)

// Settings are the administrator's.
type Settings struct {
	// Restart allows running containers to be killed.
	Restart bool
	// MaxAge is the age from which one may hold work.
	MaxAge time.Duration
	// StateDir is a host path.
	StateDir string
}

// Node is all that a Healer reads and acts on.
type Node struct {
	Policy   inject.Policy
	Snapshot func() inject.Snapshot

	Processes interface {
		Inspect(presence.Target) (presence.Inspection, error)
	}
	Runtime interface {
		Kill(ctx context.Context, id string, approve func() error) error
		Lives(ctx context.Context, id string) (bool, error)
		PodSets(ctx context.Context, id, variable string) (bool, error)
	}
	Memory interface {
		ClaimRestart(podUID, container string) (first bool, err error)
	}
	// API may be nil unless containers are restarted.
	API interface {
		Warn(pod kube.Pod, container, reason, message string)
		AfterKill(ctx context.Context, pod kube.Pod, container string) (kube.Prospect, error)
	}

	Monitor *monitor.Monitor
	Log     logrus.FieldLogger
}

// Healer is safe for concurrent use.
type Healer struct {
	Node
	settings Settings
	// steady is set while a container that the kubelet makes again would reach us.
	steady atomic.Bool
	wake   chan struct{}
	// ungranted holds containers that may have asked in vain.
	ungranted chan ungranted

	// mutex guards the maps, and is never held during I/O.
	mutex sync.Mutex
	// created has our decisions on the containers that have yet to start, by ID.
	created map[string]inject.Outcome
	// suspects are those, by ID, that have started and whose spec lacks the driver.
	suspects map[string]*suspect
	// refused has the containers that we served, and then refused all the same, until their successor starts.
	refused map[place]bool
	// skipped are those, by ID, that have started and that another setting would have served.
	skipped map[string]status.Skipped
}

// New returns a healer that does not run yet.
func New(settings Settings, node Node) *Healer {
	return &Healer{
		Node: node, settings: settings, wake: make(chan struct{}, 1), ungranted: make(chan ungranted, maxUngranted),
		created: map[string]inject.Outcome{}, suspects: map[string]*suspect{}, refused: map[place]bool{},
		skipped: map[string]status.Skipped{},
	}
}

func (h *Healer) decide(c container) inject.Decision {
	return inject.Decide(h.Policy, h.Snapshot(), c.pod, c.spec)
}

// lacksDriver is true of a container that is entitled to the driver, and whose spec has none.
// GKE's mount counts as a driver, though we would add to it. One that asks for no device mostly
// does so to run without a GPU.
func lacksDriver(decision inject.Decision) bool {
	return decision.Outcome() != inject.OutcomeSkipped && !decision.Declines &&
		decision.Reason != inject.ReasonHasDriver && decision.Reason != inject.ReasonDriverRootMount
}

// Listed takes the runtime's containers as we connect.
func (h *Healer) Listed(pods []*api.PodSandbox, specs []*api.Container) {
	podByID := make(map[string]*api.PodSandbox, len(pods))
	for _, pod := range pods {
		podByID[pod.GetId()] = pod
	}
	found, skipped := map[string]*suspect{}, map[string]status.Skipped{}
	for _, spec := range specs {
		s := &suspect{container: container{podByID[spec.GetPodSandboxId()], spec}, cause: causeAway, since: time.Now()}
		if spec.GetState() == api.ContainerState_CONTAINER_CREATED {
			// It will come to Starting, unless it has a process and is past that already.
			if s.due = s.since.Add(retryInterval); spec.GetPid() == 0 {
				continue
			}
		}
		if spec.GetState() == api.ContainerState_CONTAINER_STOPPED {
			continue
		}
		if decision := h.decide(s.container); lacksDriver(decision) {
			found[spec.GetId()] = s
		} else if inject.IsOptional(spec) && !decision.Declines {
			s.cause, found[spec.GetId()] = causeHook, s
		} else if skip, asked := h.skipOf(s.container, decision.Reason); asked {
			skipped[spec.GetId()] = skip
		}
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for id, known := range h.suspects {
		if found[id] != nil {
			found[id] = known
		}
	}
	h.suspects, h.skipped = found, skipped
	clear(h.created)
	clear(h.refused)
	h.showMissed()
	h.showSkipped()
	h.Review()
}

// Created takes our decision on a new container.
func (h *Healer) Created(pod *api.PodSandbox, spec *api.Container, decision inject.Decision) {
	if decision.Err != nil {
		h.warn(container{pod, spec}, reasonRefused, decision.Err.Error())
		return
	}
	if len(decision.Shortfalls) > 0 {
		h.warn(container{pod, spec}, reasonIncomplete, "This container gets the GPU driver, but "+strings.Join(decision.Shortfalls, ". "))
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.created[spec.GetId()] = decision.Outcome()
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
	if _, listed := h.skipped[id]; listed {
		delete(h.skipped, id)
		h.showSkipped()
	}
}

// SetSteady says whether the connection has proved itself.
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
