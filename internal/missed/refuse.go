package missed

import (
	"errors"
	"fmt"
	"time"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/inject"
)

// startTimeout is short, as every container on the node waits meanwhile.
const startTimeout = 200 * time.Millisecond

// How a container came to lack the driver.
const (
	causeAway    = "while the plugin was away, or had other settings"
	causeEarly   = "while we had none that we could give it"
	causeHook    = "in a root that has no room for it"
	causeChanged = "as an NRI plugin after us changed it"
)

// Starting returns an error if a container must not start. containerd then ends it with exit code 128.
// CRI-O ignores the error, so there the container is judged once it runs.
func (h *Healer) Starting(c Container, decision inject.Decision) error {
	h.mutex.Lock()
	decided, seen := h.created[c.Spec.GetId()]
	delete(h.created, c.Spec.GetId())
	refusedBefore := h.refused[c.slot()]
	delete(h.refused, c.slot())
	h.mutex.Unlock()

	s := &suspect{Container: c, cause: causeAway, since: time.Now(), due: time.Now().Add(retry.First)}
	if inject.IsOptional(c.Spec) {
		h.checkHook(s, decision)
	}
	if !decision.LacksDriver() {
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
	case decision.Outcome() == inject.OutcomeUnserved, exemption(decision, c.Pod.GetAnnotations()) != "":
		return nil
	}
	if found, doubt := h.inspect(s, startTimeout); doubt != nil || found.HasDriver {
		// Only proof refuses, and the review inspects it again.
		return nil
	}
	if seen {
		h.mutex.Lock()
		h.refused[c.slot()] = true
		h.mutex.Unlock()
	}
	return h.refuse(c, decision)
}

// checkHook reports a container in which the hook could not add the driver. It may end before any review.
func (h *Healer) checkHook(s *suspect, decision inject.Decision) {
	s.cause, s.due = causeHook, time.Time{}
	found, doubt := h.inspect(s, startTimeout)
	if found.HasDriver {
		return
	}
	if found.HookError != "" || doubt == nil {
		h.report(s, hookFailure(found), false)
	}
	if !decision.Declines {
		h.follow(s)
	}
}

func (h *Healer) follow(s *suspect) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.suspects[s.Spec.GetId()] = s
	h.Review()
}

func (h *Healer) refuse(c Container, decision inject.Decision) error {
	var err error = &problem.Error{
		Cause: "nri-nvidia-driver refuses to start this GPU container, as it was created without the driver " + causeAway,
		Fix:   "the kubelet makes it again, unless its restart policy is Never; then " + c.Names().Recreate(),
	}
	if decision.Err != nil {
		err = fmt.Errorf("%w. It cannot be served now either: %w", err, errors.Unwrap(decision.Err))
	}
	h.Monitor.Refused.Inc()
	h.Log.WithFields(c.Names().Fields()).Warn("refused to start a container that has no driver")
	c.Warn(h.Events, ReasonRefused, err.Error())
	return err
}
