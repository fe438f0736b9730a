package daemon

import (
	"cmp"
	"context"

	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/reconcile/plan"
)

// apply does a plan's work, and returns each part's first failure. state is nil only
// for work that needs none.
func (r *reconciler) apply(ctx context.Context, state *publish.State, work plan.Work) map[plan.Part]error {
	results := map[plan.Part]error{}
	record := func(part plan.Part, err error) { results[part] = cmp.Or(results[part], err) }

	if work.StopNVML {
		r.nvml.stop()
	}
	if work.InstallHook {
		record(plan.PartHook, state.InstallHook(r.hook))
	}
	if work.AllowHook {
		record(plan.PartHook, state.AllowHook())
	}
	if len(work.MakeNodes)+len(work.RemoveNodes) > 0 {
		record(plan.PartNodes, state.MakeNodes(work.MakeNodes))
		record(plan.PartNodes, state.RemoveNodes(work.RemoveNodes))
	}
	if work.Build != nil {
		record(plan.PartFiles, state.Build(*work.Build))
	}
	for _, relay := range work.Relays {
		record(plan.PartSockets, state.UpdateRelay(relay))
	}
	if work.Withdraw {
		record(plan.PartOperatorRoot, state.Withdraw())
	}
	if work.Expose != nil && results[plan.PartOperatorRoot] == nil {
		record(plan.PartOperatorRoot, state.Expose(work.Expose))
	}
	for _, kind := range specdir.Kinds {
		if content, changed := work.Specs[kind]; changed && !r.skipSpecs {
			record(plan.PartCDI, r.putSpec(state, kind, content))
		}
	}
	for _, dir := range work.Release {
		err := state.Release(dir)
		if record(plan.PartRelease, err); err == nil {
			r.log.WithField("generation", dir).Info("released a driver that is no longer in use")
		}
	}
	if work.SaveAnswer != nil {
		// Without it, the next instance only has to ask for itself.
		_ = state.SaveAnswer(work.SaveAnswer)
	}
	if query := work.AskNVML; query != nil {
		if r.observer.Settings.Role == plan.Daemon {
			r.log.WithField("timeout", query.Timeout).Info("asking NVML, as " + query.Reason)
		}
		r.nvml.start(ctx, *query)
	}
	return results
}

func (r *reconciler) putSpec(state *publish.State, kind string, content []byte) error {
	dir := r.observer.Specs
	if content == nil {
		return dir.Remove(kind)
	}
	// Write names the fix if this fails.
	_ = state.PrepareFile(dir.File(kind))
	return dir.Write(kind, content)
}
