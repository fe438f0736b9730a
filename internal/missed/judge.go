package missed

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/pkg/inject"
)

const reviewTimeout = 2 * time.Second

// action is what a review does with a suspect.
type action int

const (
	notMissed action = iota
	// cleared needs no further inspection: it has ended, or has our driver.
	cleared
	tooSoon
	// reportOnly is missed, and left running.
	reportOnly
	// retryLater is missed, and may yet be restarted.
	retryLater
	// mayRestart is missed, and nothing on this node speaks against a restart.
	mayRestart
)

type verdict struct {
	action action
	why    string
}

// judge is the table of what becomes of a suspect. The first row that fits decides.
func (h *Healer) judge(ctx context.Context, s *suspect) verdict {
	decision := h.decide(s.Container)
	if !decision.LacksDriver() && s.cause != causeHook {
		return verdict{action: notMissed}
	}
	if time.Now().Before(s.due) {
		return verdict{action: tooSoon}
	}
	found, doubt := h.inspect(s, reviewTimeout)
	exempt := exemption(decision, s.Pod.GetAnnotations())
	switch {
	case found.HookError != "":
		return verdict{reportOnly, hookFailure(found)}
	case found.HasDriver && s.cause == causeHook:
		return verdict{action: cleared}
	case found.HasDriver:
		return verdict{action: notMissed}
	case doubt != nil && !s.doubted:
		// It may have just ended, or be about to open its GPU.
		s.doubted, s.due = true, time.Now().Add(retry.First)
		return verdict{action: tooSoon}
	// Where we cannot inspect it, the hook has most likely done its work. And the notice of an end may be lost.
	case doubt != nil && (s.cause == causeHook || h.Runtime.HasEnded(ctx, s.Spec.GetId())):
		return verdict{action: cleared}
	case s.cause == causeHook:
		return verdict{reportOnly, hookFailure(found)}
	case s.cause == causeChanged:
		return verdict{reportOnly, "it would come back the same; give that plugin an index below ours"}
	case decision.Outcome() == inject.OutcomeUnserved:
		return verdict{reportOnly, "it would come back the same, " + strings.Join(decision.Notes, ". ")}
	case exempt != "":
		return verdict{reportOnly, exempt}
	case !h.Restart:
		return verdict{reportOnly, "--restart-missed is off"}
	case s.obstacle != "":
		return verdict{reportOnly, s.obstacle}
	case errors.Is(doubt, errBlocked) && time.Since(s.since) < h.MaxAge:
		return verdict{retryLater, doubt.Error()}
	case doubt != nil:
		return verdict{reportOnly, "we cannot prove that it has no driver of its own: " + doubt.Error()}
	case decision.Err != nil:
		h.LoadModules(decision.Modules)
		return verdict{reportOnly, errors.Unwrap(decision.Err).Error()}
	case time.Since(found.Started) >= h.MaxAge:
		return verdict{reportOnly, "it is older than " + h.MaxAge.String() + ", and may hold work"}
	case s.delay != "":
		return verdict{mayRestart, "its restart is held up: " + s.delay}
	}
	return verdict{mayRestart, "its restart is on its way"}
}

// hookFailure quotes the reason, which the container could have written.
func hookFailure(found presence.Inspection) string {
	if found.HookError == "" {
		return "it would come back the same; look for a volume over /usr/lib or /etc, or a full disk"
	}
	return fmt.Sprintf("it would come back the same, as the hook says %.500q", found.HookError)
}

var errBlocked = errors.New("one of its volumes does not answer")

type inspection struct {
	found presence.Inspection
	doubt error
}

// inspect finds a driver, or proves that there is none, or says what leaves a doubt.
func (h *Healer) inspect(s *suspect, timeout time.Duration) (found presence.Inspection, doubt error) {
	if s.pending == nil {
		target, pending := h.target(s), make(chan inspection, 1)
		s.pending = pending
		go func() {
			found, err := h.Processes.Inspect(target)
			pending <- inspection{found, err}
		}()
	} else if s.doubted {
		// It has kept the others waiting once.
		timeout = time.Millisecond
	}
	select {
	case result := <-s.pending:
		s.pending = nil
		return result.found, result.doubt
	case <-time.After(timeout):
		return found, errBlocked
	}
}

func (h *Healer) target(s *suspect) presence.Target {
	target := presence.Target{ID: s.Spec.GetId(), PID: s.Spec.GetPid(), Optional: s.cause == causeHook, Volumes: map[string]string{}}
	for _, variable := range s.Spec.GetEnv() {
		if value, ok := strings.CutPrefix(variable, "LD_LIBRARY_PATH="); ok {
			target.LibraryPath = value
		}
	}
	if catalog := h.Snapshot().Catalog; catalog != nil {
		target.Version = catalog.Driver().Version
		target.DriverPaths = []string{catalog.Driver().NVML().Source, layout.OperatorRoot, path.Join(h.StateDir, state.GenerationsDir)}
		for _, mount := range s.Spec.GetMounts() {
			target.Volumes[mount.GetDestination()] = mount.GetSource()
		}
	}
	return target
}
