package missed

import (
	"errors"
	"path"
	"strings"
	"time"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/state"
)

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
