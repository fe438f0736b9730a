package daemon

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/reconcile/plan"
)

// onceTimeout is how long Publish waits for an installer to finish.
const onceTimeout = 5 * time.Second

// Publish does the daemon's work once, and writes the specs too if told to. The
// outcome has a catalog unless there is an error.
func Publish(ctx context.Context, cfg *config.Config, writeSpecs bool, log logrus.FieldLogger) (*plan.Outcome, error) {
	r, err := newReconciler(cfg, plan.Once, log)
	if err != nil {
		return nil, err
	}
	defer r.close()
	r.skipSpecs = !writeSpecs
	for start := time.Now(); ctx.Err() == nil; r.awaitChange(ctx, nil, func() {}) {
		outcome := r.reconcile(ctx, func(*plan.Outcome) {})
		if outcome.NVML.Asking || (errors.Is(outcome.Err, plan.ErrNotYet) && time.Since(start) < onceTimeout) {
			continue
		}
		for _, part := range plan.Parts {
			if err := outcome.Problems[part]; err != nil && outcome.Err == nil && part != plan.PartCDI {
				log.WithField("part", part).Warn(err)
			}
		}
		return outcome, cmp.Or(outcome.Err, outcome.Problems[plan.PartCDI])
	}
	return nil, ctx.Err()
}
