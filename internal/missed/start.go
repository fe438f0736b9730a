package missed

import (
	"errors"
	"fmt"
	"time"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/inject"
)

// startLookTimeout is short, as every container on the node waits meanwhile.
const startLookTimeout = 200 * time.Millisecond

// How a container came to lack the driver.
const (
	causeAway    = "while the plugin was away, or had other settings"
	causeEarly   = "while we had none that we could give it"
	causeHook    = "in a root that has no room for it"
	causeChanged = "as an NRI plugin after us changed it"
)

// Starting returns an error if a container must not start.
func (h *Healer) Starting(pod *api.PodSandbox, spec *api.Container) error {
	slimSpec(spec)
	slimPod(pod)
	c := container{pod, spec}
	decision := h.decide(c)
	h.mutex.Lock()
	decided, seen := h.created[spec.GetId()]
	delete(h.created, spec.GetId())
	refusedBefore := h.refused[c.place()]
	delete(h.refused, c.place())
	h.mutex.Unlock()

	h.noteUngranted(c, decision)
	h.noteSkipped(c, decision)
	s := &suspect{container: c, cause: causeAway, since: time.Now(), due: time.Now().Add(retryInterval)}
	if inject.IsOptional(spec) {
		h.checkHook(s, decision)
	}
	if !lacksDriver(decision) {
		return nil
	}
	// The runtime may ignore a refusal, or have given up on this call. So each is followed until it ends.
	defer h.follow(s)
	switch {
	case decided == inject.OutcomeUnserved:
		s.cause = causeEarly
		return nil
	// A first miss may be our late answer. A second means that something else removed our edits.
	case decided == inject.OutcomeSkipped, seen && refusedBefore:
		s.cause = causeChanged
		return nil
	case decision.Outcome() == inject.OutcomeUnserved, spares(decision, pod.GetAnnotations()) != "":
		return nil
	}
	if sight, doubt := h.look(s, startLookTimeout); doubt != nil || sight.HasDriver {
		// Only proof refuses, and the review looks again.
		return nil
	}
	if seen {
		h.mutex.Lock()
		h.refused[c.place()] = true
		h.mutex.Unlock()
	}
	return h.refuse(c, decision)
}

// checkHook reports a container in which the hook could not add the driver. It may end before any review.
func (h *Healer) checkHook(s *suspect, decision inject.Decision) {
	s.cause, s.due = causeHook, time.Time{}
	sight, doubt := h.look(s, startLookTimeout)
	if sight.HasDriver {
		return
	}
	if sight.HookError != "" || doubt == nil {
		h.report(s, hookFailure(sight), false)
	}
	if !decision.Declines {
		h.follow(s)
	}
}

func (h *Healer) follow(s *suspect) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.suspects[s.spec.GetId()] = s
	h.Review()
}

func (h *Healer) refuse(c container, decision inject.Decision) error {
	var err error = &problem.Error{
		Cause: "nri-nvidia-driver refuses to start this GPU container, as it was created without the driver " + causeAway,
		Fix:   "the kubelet makes it again, unless its restart policy is Never; then " + c.names().Recreate(),
	}
	if decision.Err != nil {
		err = fmt.Errorf("%w. It cannot be served now either: %w", err, errors.Unwrap(decision.Err))
	}
	h.Monitor.CountHealed(monitor.Refused)
	h.Log.WithFields(c.fields()).Warn("refused to start a container that has no driver")
	h.warn(c, reasonRefused, err.Error())
	return err
}
