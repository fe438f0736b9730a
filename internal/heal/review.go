package heal

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"nri-nvidia-driver/internal/inside"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/inject"
)

const (
	retryInterval      = 2 * time.Second
	reviewLookPatience = 2 * time.Second
)

// suspect is a container whose spec lacks the driver. Once it is listed, only Run changes it.
type suspect struct {
	container
	cause string
	// due is when it may be judged.
	due time.Time
	// looking delivers a look that took too long. There is never a second beside it.
	looking <-chan look
	// doubted is set after a look has failed.
	doubted bool
	// settled is an obstacle that will not pass.
	settled string
	// claimed is set once its one restart is ours, and failedBefore once a try at that has failed.
	claimed, failedBefore bool
	// missed is what has been reported. It is written under the mutex.
	missed *status.Missed
}

type look struct {
	sight inside.Sight
	err   error
}

var errLookBlocked = errors.New("one of its volumes does not answer")

// Run judges the suspects until ctx ends.
func (h *Healer) Run(ctx context.Context) {
	var explaining sync.WaitGroup
	defer explaining.Wait()
	explaining.Go(func() { h.explainUngranted(ctx) })
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.wake:
		case <-retry:
		}
		if retry = nil; h.review(ctx) {
			retry = time.After(retryInterval)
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
	moduleLoaded := sync.OnceValues(h.Processes.ModuleLoaded)
	for _, s := range suspects {
		switch v := h.judge(s, moduleLoaded); v.standing {
		case notMissed:
			h.record(s, nil)
		case tooSoon:
			again = true
		case stays:
			h.report(s, v.obstacle, false)
		case mayRestart:
			restartable = append(restartable, s)
			if s.missed == nil || !s.missed.Pending {
				h.report(s, "the restart is on its way", true)
			}
		}
	}
	h.show()
	if len(restartable) > 0 && h.steady.Load() {
		again = !h.restartAll(ctx, restartable) || again
		h.show()
	}
	return again
}

func (h *Healer) show() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.showMissed()
}

type standing int

const (
	notMissed standing = iota
	tooSoon
	// stays is missed, and left running.
	stays
	// mayRestart is missed, and nothing on this node speaks against a restart.
	mayRestart
)

type verdict struct {
	standing standing
	obstacle string
}

// judge is the table of what becomes of a suspect. The first row that fits decides.
func (h *Healer) judge(s *suspect, moduleLoaded func() (time.Time, error)) verdict {
	decision := h.decide(s.container)
	if !lacksDriver(decision) || decision.Outcome() == inject.OutcomeUnserved {
		return verdict{standing: notMissed}
	}
	if time.Now().Before(s.due) {
		return verdict{standing: tooSoon}
	}
	sight, err := h.look(s, reviewLookPatience)
	installer := false
	if onlyByVariable(decision) && !sight.Started.IsZero() {
		loaded, loadErr := moduleLoaded()
		installer, err = loadErr == nil && !sight.Started.After(loaded), errors.Join(err, loadErr)
	}
	switch {
	case sight.HasDriver, installer:
		return verdict{standing: notMissed}
	case err != nil && !s.doubted:
		// Most likely it has just ended, and we are about to hear of that.
		s.doubted, s.due = true, time.Now().Add(retryInterval)
		return verdict{standing: tooSoon}
	case s.cause == causeChanged:
		h.ruleOutRestart(s)
		return verdict{stays, "it would come back the same; give that plugin an index below ours"}
	case !h.settings.Restart:
		return verdict{stays, "--restart-missed is off"}
	case h.API == nil:
		return verdict{stays, "without the Kubernetes API we cannot know its restart policy"}
	case optsOut(s.pod.GetAnnotations()):
		return verdict{stays, optedOut}
	case s.settled != "":
		return verdict{stays, s.settled}
	case err != nil:
		return verdict{stays, "we cannot see whether it has a driver of its own: " + err.Error()}
	case decision.Err != nil:
		return verdict{stays, errors.Unwrap(decision.Err).Error()}
	case time.Since(sight.Started) >= h.settings.MaxAge:
		return verdict{stays, "it is older than " + h.settings.MaxAge.String() + ", and may hold work"}
	}
	return verdict{standing: mayRestart}
}

// onlyByVariable is true where nobody assigned a GPU, so the variable may be just inherited.
func onlyByVariable(decision inject.Decision) bool {
	return decision.Reason == inject.ReasonPrivileged || decision.Reason == inject.ReasonTrustedNamespace
}

func (h *Healer) look(s *suspect, patience time.Duration) (inside.Sight, error) {
	if s.looking == nil {
		target := inside.Target{ID: s.spec.GetId(), PID: s.spec.GetPid()}
		target.LibraryPath, _ = s.variable(libraryPathVariable)
		if catalog := h.Snapshot().Catalog; catalog != nil {
			target.Version = catalog.Driver().Version
		}
		looking := make(chan look, 1)
		s.looking = looking
		go func() {
			sight, err := h.Processes.Look(target)
			looking <- look{sight, err}
		}()
	} else if s.doubted {
		// It has kept the others waiting once.
		patience = time.Millisecond
	}
	select {
	case result := <-s.looking:
		s.looking = nil
		return result.sight, result.err
	case <-time.After(patience):
		return inside.Sight{}, errLookBlocked
	}
}

func (h *Healer) record(s *suspect, missed *status.Missed) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	s.missed = missed
}

// report tells of a missed container, once for each reason why it stays.
func (h *Healer) report(s *suspect, why string, pending bool) {
	missed := status.Missed{Names: s.names(), Why: why, Pending: pending}
	if s.missed != nil && *s.missed == missed {
		return
	}
	h.record(s, &missed)
	log, what := h.Log.WithFields(s.fields()).WithField("why", why), "a container was created without the driver "+s.cause
	if pending {
		log.Warn(what)
		return
	}
	log.WithField("remedy", missed.Recreate()).Error(what)
	h.warn(s.container, reasonMissed, "This container runs without the GPU driver. It was created "+s.cause+
		". It is not restarted: "+why+". To mend it, "+missed.Recreate())
}
