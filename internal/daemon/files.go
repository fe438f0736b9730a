package daemon

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/tree"
	"nri-nvidia-driver/pkg/discover"
)

// settleTime is how long an install must be left alone before it is published,
// so that no container gets only what an installer has copied so far.
const settleTime = 300 * time.Millisecond

var errSettling = errors.New("the driver is still being installed; try again in a moment")

// publishFiles brings the state directory, the operator's driver root and /dev
// in line with a module. Without one, moduleErr says why.
func (w *watcher) publishFiles(module *discover.Module, moduleErr error) (*publish.Generation, error) {
	if moduleErr != nil && (!w.daemon || !errors.Is(moduleErr, discover.ErrNoModule)) {
		w.retryIn(retryInterval)
		return nil, moduleErr
	}
	state, err := w.openState()
	if err != nil {
		w.retryIn(retryInterval)
		return nil, errors.Join(moduleErr, err)
	}
	defer state.Close()

	var generation *publish.Generation
	var nodes []discover.Node
	if err = moduleErr; err == nil {
		generation, err = w.chooseGeneration(state, module)
		nodes = module.Nodes()
	}
	w.attempt(monitor.PartNodes, state.SyncNodes(nodes))
	w.expose(state, generation)
	w.attempt(monitor.PartRelease, w.releaseUnused(state, generation))

	hook, cdiHook := publish.HookPaths(w.cfg.StateDir)
	for _, written := range []string{w.cfg.StateDir, hook, cdiHook, tree.OperatorRoot, publish.OperatorTree} {
		w.published.Path(written)
	}
	for _, node := range nodes {
		w.published.Path(node.Path)
	}
	if generation != nil {
		for name := range generation.Binds {
			w.published.Path(path.Join(generation.Dir, name))
		}
	}
	return generation, err
}

// attempt reports on work that containers can do without, and retries a failure.
func (w *watcher) attempt(part monitor.Part, err error) {
	if w.reporter.Report(part, err); err != nil {
		w.retryIn(retryInterval)
	}
}

func (w *watcher) openState() (*publish.State, error) {
	if w.daemon {
		if err := publish.CheckPropagation(w.root, w.cfg.StateDir); err != nil {
			return nil, err
		}
	}
	state, err := publish.Open(w.root, w.cfg.StateDir)
	if err != nil {
		return nil, err
	}
	// After the first time only a damaged hook is replaced, or two releases would take turns.
	if !w.hookInstalled || !state.HasHook() {
		err = state.InstallHook(w.hookSource)
		w.hookInstalled = err == nil
	}
	if err == nil && w.daemon {
		// Anew each time, as the directory may have been rebuilt.
		previous := w.presence
		if w.presence, err = state.Announce(); previous != nil {
			previous.Close()
		}
	}
	if err != nil {
		state.Close()
		return nil, err
	}
	return state, nil
}

// chooseGeneration keeps what is published for the module, whatever has become
// of the host's files, until the host has more to offer.
func (w *watcher) chooseGeneration(state *publish.State, module *discover.Module) (*publish.Generation, error) {
	adopted := state.Adopt(module)
	install, err := w.host.Install(module.Version)
	wanted := err == nil
	if wanted && adopted != nil {
		wanted, err = state.Supersedes(install, adopted)
	}
	switch {
	case !wanted:
	case !w.settled(install):
		err = errSettling
		w.retryIn(0)
	default:
		var built *publish.Generation
		if built, err = state.Build(module, install, adopted); err == nil {
			adopted = built
		} else {
			w.retryIn(retryInterval)
		}
	}
	if adopted == nil {
		return nil, err
	}
	if err != nil && !errors.Is(err, errSettling) {
		w.filesErr = fmt.Errorf("%w; until the module is unloaded, containers still get the published copy", err)
	}
	return adopted, nil
}

func (w *watcher) settled(install *discover.Install) bool {
	return !slices.ContainsFunc(slices.Concat(install.Programs, install.Libraries, install.Data), func(file discover.File) bool {
		info, err := w.root.Stat(file.Source)
		return err == nil && time.Since(info.Changed()).Abs() < settleTime
	})
}

func (w *watcher) expose(state *publish.State, generation *publish.Generation) {
	if generation == nil {
		w.attempt(monitor.PartOperatorRoot, state.Withdraw())
		return
	}
	err := state.Expose(generation)
	if errors.Is(err, publish.ErrOperatorRootTaken) {
		// No retry is needed, as the place is watched.
		w.reporter.Report(monitor.PartOperatorRoot, err)
		return
	}
	w.attempt(monitor.PartOperatorRoot, err)
}

// releaseUnused lets other generations go after a while, since a container
// that is created but not started yet still names one.
func (w *watcher) releaseUnused(state *publish.State, keep *publish.Generation) (err error) {
	unusedSince := map[string]time.Time{}
	for _, dir := range state.Generations() {
		if keep != nil && dir == keep.Dir {
			continue
		}
		since, known := w.unusedSince[dir]
		if !known {
			since = time.Now()
		}
		if left := w.cfg.ReleaseAfter - time.Since(since); left > 0 {
			unusedSince[dir] = since
			w.retryIn(left)
		} else if releaseErr := state.Release(dir); releaseErr != nil {
			unusedSince[dir], err = since, errors.Join(err, releaseErr)
		} else {
			w.log.WithField("generation", dir).Info("released a driver that is no longer in use")
		}
	}
	w.unusedSince = unusedSince
	return err
}
