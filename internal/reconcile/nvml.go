package reconcile

import (
	"context"
	"os"
	"time"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/pkg/discover"
)

// AskNVML runs a query once no other instance's is alive. It may run beside the other methods.
func (o *Observer) AskNVML(ctx context.Context, query plan.Query) plan.NVMLResult {
	lock, free := o.awaitTurn(ctx, query.Timeout)
	if !free {
		return plan.NVMLResult{Err: probe.ErrEarlierChild}
	}
	ctx, cancel := context.WithTimeout(ctx, query.Timeout)
	defer cancel()
	module, err := o.Host.AskNVML(ctx, query.Module, discover.NVMLOptions{Library: query.Library, ReadOnly: true})
	if lock != nil {
		// A child that is stuck in the kernel outlives its query.
		go func() {
			probe.AwaitChild()
			lock.Close()
		}()
	}
	return plan.NVMLResult{Module: module, Err: err}
}

// Find is discover.Find for a command, whose query takes its turn with those of the daemons.
func Find(ctx context.Context, cfg *config.Config) (*discover.Driver, error) {
	o, err := Open(cfg, plan.DryRun)
	if err != nil {
		return nil, err
	}
	defer o.Close()
	if o.Host.NVMLWithheld() != nil {
		return discover.Find(ctx, cfg.Discover)
	}
	lock, free := o.awaitTurn(ctx, probe.Deadline(cfg.Discover.NVMLTimeout, 1, 0))
	if lock != nil {
		defer lock.Close()
	}
	if free {
		return discover.Find(ctx, cfg.Discover)
	}
	options := cfg.Discover
	options.NVML = discover.NVMLOff
	driver, err := discover.Find(ctx, options)
	if err == nil {
		driver.Warnings[len(driver.Warnings)-1] = probe.Unanswered(probe.ErrEarlierChild)
	}
	return driver, err
}

func (o *Observer) awaitTurn(ctx context.Context, timeout time.Duration) (lock *os.File, free bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return publish.LockNVML(ctx, o.Root, o.Settings.StateDir)
}
