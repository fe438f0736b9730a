package missed

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/pkg/inject"
)

const reviewLookTimeout = 2 * time.Second

type standing int

const (
	notMissed standing = iota
	// cleared needs no further look: it has ended, or has our driver.
	cleared
	tooSoon
	// stays is missed, and left running.
	stays
	// held is missed, and may yet be restarted.
	held
	// mayRestart is missed, and nothing on this node speaks against a restart.
	mayRestart
)

type verdict struct {
	standing standing
	why      string
}

// judge is the table of what becomes of a suspect. The first row that fits decides.
func (h *Healer) judge(ctx context.Context, s *suspect) verdict {
	decision := h.decide(s.container)
	if !lacksDriver(decision) && s.cause != causeHook {
		return verdict{standing: notMissed}
	}
	if time.Now().Before(s.due) {
		return verdict{standing: tooSoon}
	}
	sight, doubt := h.look(s, reviewLookTimeout)
	spared := spares(decision, s.pod.GetAnnotations())
	switch {
	case sight.HookError != "":
		return verdict{stays, hookFailure(sight)}
	case sight.HasDriver && s.cause == causeHook:
		return verdict{standing: cleared}
	case sight.HasDriver:
		return verdict{standing: notMissed}
	case doubt != nil && !s.doubted:
		// It may have just ended, or be about to open its GPU.
		s.doubted, s.due = true, time.Now().Add(retryInterval)
		return verdict{standing: tooSoon}
	// Where we cannot look, the hook has most likely done its work.
	case doubt != nil && (s.cause == causeHook || h.hasEnded(ctx, s)):
		return verdict{standing: cleared}
	case s.cause == causeHook:
		return verdict{stays, hookFailure(sight)}
	case s.cause == causeChanged:
		return verdict{stays, "it would come back the same; give that plugin an index below ours"}
	case decision.Outcome() == inject.OutcomeUnserved:
		return verdict{stays, "it would come back the same, " + strings.Join(decision.Notes, ". ")}
	case spared != "":
		return verdict{stays, spared}
	case !h.settings.Restart:
		return verdict{stays, "--restart-missed is off"}
	case s.settled != "":
		return verdict{stays, s.settled}
	case errors.Is(doubt, errLookBlocked) && time.Since(s.since) < h.settings.MaxAge:
		return verdict{held, doubt.Error()}
	case doubt != nil:
		return verdict{stays, "we cannot prove that it has no driver of its own: " + doubt.Error()}
	case decision.Err != nil:
		return verdict{stays, errors.Unwrap(decision.Err).Error()}
	case time.Since(sight.Started) >= h.settings.MaxAge:
		return verdict{stays, "it is older than " + h.settings.MaxAge.String() + ", and may hold work"}
	case s.delay != "":
		return verdict{mayRestart, "its restart is held up: " + s.delay}
	}
	return verdict{mayRestart, "its restart is on its way"}
}

// hookFailure quotes the reason, which the container could have written.
func hookFailure(sight presence.Inspection) string {
	if sight.HookError == "" {
		return "it would come back the same; look for a volume over /usr/lib or /etc, or a full disk"
	}
	return fmt.Sprintf("it would come back the same, as the hook says %.500q", sight.HookError)
}

// hasEnded covers for a notice that was lost, or overtook the one of its start.
func (h *Healer) hasEnded(ctx context.Context, s *suspect) bool {
	lives, err := h.Runtime.Lives(ctx, s.spec.GetId())
	return err == nil && !lives
}

type look struct {
	sight presence.Inspection
	doubt error
}

var (
	errLookBlocked = errors.New("one of its volumes does not answer")
)

// look finds a driver, or proves that there is none, or says what leaves a doubt.
func (h *Healer) look(s *suspect, timeout time.Duration) (sight presence.Inspection, doubt error) {
	catalog := h.Snapshot().Catalog
	if s.looking == nil {
		target := presence.Target{ID: s.spec.GetId(), PID: s.spec.GetPid(), Optional: s.cause == causeHook}
		target.LibraryPath, _ = s.variable(libraryPathVariable)
		if catalog != nil {
			target.Version = catalog.Driver().Version
		}
		looking := make(chan look, 1)
		s.looking = looking
		go func() {
			sight, err := h.Processes.Inspect(target)
			looking <- look{sight, err}
		}()
	} else if s.doubted {
		// It has kept the others waiting once.
		timeout = time.Millisecond
	}
	select {
	case result := <-s.looking:
		s.looking = nil
		return result.sight, result.doubt
	case <-time.After(timeout):
		return presence.Inspection{}, errLookBlocked
	}
}
