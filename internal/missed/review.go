package missed

import (
	"context"
	"maps"
	"slices"
	"time"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/status"
)

// The time between reviews grows while something stays in the way.
var retry = backoff.Policy{First: 2 * time.Second, Factor: 1.25, Longest: 15 * time.Second}

// eventAfter is how long a restart may be on its way before its pod is told.
const eventAfter = 30 * time.Second

// suspect is a container whose spec lacks the driver. Once it is listed, only Run changes it.
type suspect struct {
	Container
	cause string
	// since is when it came to our notice, and due when it may be judged.
	since, due time.Time

	// pending delivers an inspection that took too long. There is never a second beside it.
	pending <-chan inspection
	// doubted is set after an inspection has failed.
	doubted bool
	// obstacle is a reason against a restart that will not pass, and delay one that may.
	obstacle, delay string
	// claimed is set once we have used up its one restart.
	claimed bool

	// missed is what has been reported. It is written under the mutex.
	missed *status.Missed
	// told is set once its pod has had an Event.
	told bool
}

// Run judges the suspects until ctx ends.
func (h *Healer) Run(ctx context.Context) {
	var again <-chan time.Time
	for reviews := 1; ; reviews++ {
		select {
		case <-ctx.Done():
			return
		case <-h.wake:
			reviews = 1
		case <-again:
		}
		again = nil
		if h.review(ctx) {
			again = time.After(retry.After(reviews))
		}
	}
}

// review reports whether any suspect needs another.
func (h *Healer) review(ctx context.Context) (again bool) {
	h.mutex.Lock()
	suspects := slices.Collect(maps.Values(h.suspects))
	h.mutex.Unlock()

	// All are judged first, so that a slow API server holds up no report.
	var restartable []*suspect
	for _, s := range suspects {
		if s.cause == causeChanged && !s.claimed {
			// A later daemon cannot know that a restart would change nothing.
			_, err := h.ClaimRestart(s.Pod.GetUid(), s.Spec.GetName())
			s.claimed = err == nil
		}
		v := h.judge(ctx, s)
		switch v.action {
		case cleared:
			h.Ended(s.Spec.GetId())
		case notMissed:
			h.record(s, nil)
		case reportOnly:
			h.report(s, v.why, false)
		case tooSoon:
			again = true
		case mayRestart:
			restartable = append(restartable, s)
			fallthrough
		case retryLater:
			again = true
			h.report(s, v.why, true)
		}
	}
	h.show()
	if h.steady.Load() && len(restartable) > 0 {
		h.restartAll(ctx, restartable)
		h.show()
	}
	return again
}

func (h *Healer) show() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.showMissed()
}

func (h *Healer) record(s *suspect, missed *status.Missed) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	s.missed = missed
}

// report tells of a missed container, once for each reason why it still runs.
func (h *Healer) report(s *suspect, why string, pending bool) {
	missed := status.Missed{Names: s.Names(), Why: why, Pending: pending, Unallotted: !h.decide(s.Container).Allotted}
	changed := s.missed == nil || *s.missed != missed
	h.record(s, &missed)
	log, what := h.Log.WithFields(s.Names().Fields()).WithField("why", why), "a container was created without the driver "+s.cause
	tell := func(fate string) {
		s.told = true
		s.Warn(h.Events, reasonMissed, "This container runs without the GPU driver. It was created "+s.cause+
			". It is "+fate+": "+why+". To fix that: "+missed.Remedy())
	}
	if changed && !pending {
		log.WithField("remedy", missed.Remedy()).Error(what)
		tell("not restarted")
	} else if changed {
		log.Warn(what)
	}
	if pending && !s.told && time.Since(s.since) >= eventAfter {
		tell("not restarted yet")
	}
}
