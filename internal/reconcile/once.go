package reconcile

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/reconcile/plan"
)

// onceTimeout is how long Once waits for an installer to finish.
const onceTimeout = 5 * time.Second

// Once does the daemon's work one time, and writes the specs too if told to. The
// outcome has a catalog unless there is an error.
func Once(ctx context.Context, cfg *config.Config, writeSpecs bool, log logrus.FieldLogger) (*plan.Outcome, error) {
	loop, node, err := Open(cfg, Command, log)
	if err != nil {
		return nil, err
	}
	defer node.Close()
	// The specs wait for NVML's names.
	loop.Settings.LeaveSpecs = true
	outcome := loop.Reconcile(nil)
	for start := time.Now(); errors.Is(outcome.Err, plan.ErrNotYet) && time.Since(start) < onceTimeout && ctx.Err() == nil; {
		loop.Await(ctx, func() {})
		outcome = loop.Reconcile(nil)
	}
	if outcome.Err == nil {
		loop.NVML.AskNow(ctx, outcome.NVMLLibrary)
	}
	if err := cmp.Or(ctx.Err(), outcome.Err); err != nil {
		return nil, err
	}
	loop.Settings.LeaveSpecs = !writeSpecs
	outcome = loop.Reconcile(nil)
	for _, part := range plan.Parts {
		if err := outcome.Problems[part]; err != nil && outcome.Err == nil && part != plan.PartCDI {
			log.WithField("part", part).Warn(err)
		}
	}
	return outcome, cmp.Or(outcome.Err, outcome.Problems[plan.PartCDI])
}
