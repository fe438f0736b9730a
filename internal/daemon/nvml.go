package daemon

import (
	"context"

	"nri-nvidia-driver/internal/reconcile/plan"
)

// queries runs NVML beside the loop, which never waits for it.
type queries struct {
	ask     func(context.Context, plan.Query) plan.NVMLResult
	running *query
}

type query struct {
	cancel context.CancelFunc
	done   chan struct{}
	result plan.NVMLResult
}

func (q *queries) start(ctx context.Context, wanted plan.Query) {
	ctx, cancel := context.WithCancel(ctx)
	running := &query{cancel: cancel, done: make(chan struct{})}
	q.running = running
	go func() {
		defer close(running.done)
		running.result = q.ask(ctx, wanted)
	}()
}

// stop kills the query, and drops its result.
func (q *queries) stop() {
	if q.running != nil {
		q.running.cancel()
		q.running = nil
	}
}

// ended is ready while there is a result to take.
func (q *queries) ended() <-chan struct{} {
	if q.running == nil {
		return nil
	}
	return q.running.done
}

func (q *queries) take() *plan.NVMLResult {
	select {
	case <-q.ended():
		defer q.stop()
		return &q.running.result
	default:
		return nil
	}
}
