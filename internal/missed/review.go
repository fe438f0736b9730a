package missed

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"nri-nvidia-driver/internal/status"
)

const (
	// The time between reviews grows while something stays in the way.
	retryInterval, longestRetry = 2 * time.Second, 15 * time.Second
	// eventAfter is how long a restart may be on its way before its pod is told.
	eventAfter = 30 * time.Second
)

// suspect is a container whose spec lacks the driver. Once it is listed, only Run changes it.
type suspect struct {
	container
	cause string
	// since is when it came to our notice, and due when it may be judged.
	since, due time.Time

	// looking delivers a look that took too long. There is never a second beside it.
	looking <-chan look
	// doubted is set after a look has failed.
	doubted bool
	// settled is an obstacle to a restart that will not pass, and delay one that may.
	settled, delay string
	// claimed is set once we have used up its one restart.
	claimed bool

	// missed is what has been reported. It is written under the mutex.
	missed *status.Missed
	// told is set once its pod has had an Event.
	told bool
}

// Run judges the suspects until ctx ends.
func (h *Healer) Run(ctx context.Context) {
	var explaining sync.WaitGroup
	defer explaining.Wait()
	explaining.Go(func() { h.explainUngranted(ctx) })
	var retry <-chan time.Time
	for interval := retryInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-h.wake:
			interval = retryInterval
		case <-retry:
			interval = min(interval*5/4, longestRetry)
		}
		if retry = nil; h.review(ctx) {
			retry = time.After(interval)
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
			// A later instance cannot know that a restart would change nothing.
			_, err := h.Memory.ClaimRestart(s.pod.GetUid(), s.spec.GetName())
			s.claimed = err == nil
		}
		v := h.judge(ctx, s)
		switch v.standing {
		case cleared:
			h.Ended(s.spec.GetId())
		case notMissed:
			h.record(s, nil)
		case stays:
			h.report(s, v.why, false)
		case tooSoon:
			again = true
		case mayRestart:
			restartable = append(restartable, s)
			fallthrough
		case held:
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
	missed := status.Missed{Names: s.names(), Why: why, Pending: pending, Unallotted: !h.decide(s.container).Allotted}
	changed := s.missed == nil || *s.missed != missed
	h.record(s, &missed)
	log, what := h.Log.WithFields(s.fields()).WithField("why", why), "a container was created without the driver "+s.cause
	tell := func(fate string) {
		s.told = true
		h.warn(s.container, reasonMissed, "This container runs without the GPU driver. It was created "+s.cause+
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
