package heal

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/inside"
	"nri-nvidia-driver/internal/tree"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

const reviewLookTimeout = 2 * time.Second

type standing int

const (
	notMissed standing = iota
	ended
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
func (h *Healer) judge(ctx context.Context, s *suspect, moduleLoaded func() (time.Time, error)) verdict {
	decision := h.decide(s.container)
	if !lacksDriver(decision) || decision.Outcome() == inject.OutcomeUnserved {
		return verdict{standing: notMissed}
	}
	if time.Now().Before(s.due) {
		return verdict{standing: tooSoon}
	}
	sight, doubt := h.look(s, reviewLookTimeout)
	installer := false
	if onlyByVariable(decision) && !sight.Started.IsZero() {
		loaded, err := moduleLoaded()
		installer, doubt = err == nil && !sight.Started.After(loaded), errors.Join(doubt, err)
	}
	switch {
	case sight.HasDriver, installer:
		return verdict{standing: notMissed}
	case doubt != nil && !s.doubted:
		// It may have just ended, or be about to open its GPU.
		s.doubted, s.due = true, time.Now().Add(retryInterval)
		return verdict{standing: tooSoon}
	case doubt != nil && h.hasEnded(ctx, s):
		return verdict{standing: ended}
	case s.cause == causeChanged:
		return verdict{stays, "it would come back the same; give that plugin an index below ours"}
	case !h.settings.Restart:
		return verdict{stays, "--restart-missed is off"}
	case optsOut(s.pod.GetAnnotations()):
		return verdict{stays, optedOut}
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

// onlyByVariable is true where nobody assigned a GPU, so the variable may be just inherited.
func onlyByVariable(decision inject.Decision) bool {
	return decision.Reason == inject.ReasonPrivileged || decision.Reason == inject.ReasonTrustedNamespace ||
		decision.Reason == inject.ReasonSharedNamespace
}

// hasEnded covers for a notice that was lost, or overtook the one of its start.
func (h *Healer) hasEnded(ctx context.Context, s *suspect) bool {
	lives, err := h.Runtime.Lives(ctx, s.spec.GetId())
	return err == nil && !lives
}

type look struct {
	sight inside.Sight
	doubt error
}

var (
	errLookBlocked = errors.New("one of its volumes does not answer")
	errSeesDriver  = errors.New("one of its volumes holds the host's driver")
)

// look finds a driver, or proves that there is none, or says what leaves a doubt.
func (h *Healer) look(s *suspect, timeout time.Duration) (sight inside.Sight, doubt error) {
	catalog := h.Snapshot().Catalog
	if s.looking == nil {
		target := inside.Target{ID: s.spec.GetId(), PID: s.spec.GetPid()}
		target.LibraryPath, _ = s.variable(libraryPathVariable)
		if catalog != nil {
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
		timeout = time.Millisecond
	}
	select {
	case result := <-s.looking:
		if s.looking = nil; result.doubt == nil && catalog != nil && seesDriver(s.spec.GetMounts(), catalog.Driver()) {
			result.doubt = errSeesDriver
		}
		return result.sight, result.doubt
	case <-time.After(timeout):
		return inside.Sight{}, errLookBlocked
	}
}

// seesDriver is true where a program could load the driver by its path, or through chroot.
func seesDriver(mounts []*api.Mount, driver *discover.Driver) bool {
	return slices.ContainsFunc(mounts, func(mount *api.Mount) bool {
		dir := strings.TrimSuffix(path.Clean(mount.GetSource()), "/") + "/"
		return strings.HasPrefix(driver.NVML().Source, dir) || tree.IsCoreLibrary(path.Base(mount.GetDestination())) ||
			dir == path.Dir(tree.OperatorRoot)+"/" || strings.HasPrefix(dir, tree.OperatorRoot+"/")
	})
}
