package observe

import (
	"context"

	"nri-nvidia-driver/internal/nvmlprobe"
	"nri-nvidia-driver/internal/plan"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/pkg/discover"
)

// AskNVML runs a query once no other instance's is alive. It may run beside the other methods.
func (o *Observer) AskNVML(ctx context.Context, query plan.Query) plan.NVMLResult {
	patience, stopWaiting := context.WithTimeout(ctx, query.Timeout)
	defer stopWaiting()
	lock, free := publish.LockNVML(patience, o.Root, o.Settings.StateDir)
	if !free {
		return plan.NVMLResult{Err: nvmlprobe.ErrEarlierChild}
	}
	ctx, cancel := context.WithTimeout(ctx, query.Timeout)
	defer cancel()
	module, err := o.Host.AskNVML(ctx, query.Module, discover.NVMLOptions{Library: query.Library, ReadOnly: true})
	if lock != nil {
		// A child that is stuck in the kernel outlives its query.
		go func() {
			nvmlprobe.AwaitChild()
			lock.Close()
		}()
	}
	return plan.NVMLResult{Module: module, Err: err}
}
