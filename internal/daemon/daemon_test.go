package daemon

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

func TestLogHasWhatChangesBetweenOutcomes(t *testing.T) {
	serving := func(fault string, problems map[plan.Part]error) *plan.Outcome {
		driver := &discover.Driver{
			Module: discover.Module{Version: "1.0", GPUs: []discover.GPU{{BusID: "a", Fault: fault}}},
		}
		return &plan.Outcome{
			Module: &driver.Module, Catalog: cdi.Describe(driver, "", ""), Generation: &publish.Generation{Dir: "/1"},
			Problems: problems,
		}
	}
	log, lines := test.NewNullLogger()
	m := monitor.New("test", func() uint64 { return 0 })
	d := &display{monitor: m, reporter: monitor.NewReporter(m, log), log: log}
	for _, c := range []struct {
		outcome *plan.Outcome
		want    []string
	}{
		{&plan.Outcome{Err: discover.ErrNoModule}, []string{"waiting, as the NVIDIA kernel module is not loaded"}},
		{&plan.Outcome{Err: discover.ErrNoModule}, nil},
		{serving("", nil), []string{"serving driver 1.0 with 1 GPUs and 0 MIG devices from /1"}},
		{serving("lost", map[plan.Part]error{plan.PartCDI: errors.New("full")}), []string{"full", "GPU 0 at a is unusable: lost"}},
		{serving("", nil), []string{"no longer failing"}},
		{serving("lost", nil), []string{"GPU 0 at a is unusable: lost"}},
	} {
		lines.Reset()
		d.show(c.outcome)
		var got []string
		for _, line := range lines.Entries {
			got = append(got, line.Message)
		}
		if !slices.Equal(got, c.want) {
			t.Fatalf("got %q, want %q", got, c.want)
		}
	}
}

func TestOnlyTheRunningQueryHasAResultAndOnlyOnce(t *testing.T) {
	stopped := make(chan struct{})
	q := &queries{ask: func(ctx context.Context, wanted plan.Query) plan.NVMLResult {
		if wanted.Module == nil {
			<-ctx.Done()
			close(stopped)
		}
		return plan.NVMLResult{Module: wanted.Module}
	}}
	if q.start(t.Context(), plan.Query{}); q.take() != nil {
		t.Error("a query that hangs has a result")
	}
	q.stop()
	if <-stopped; q.take() != nil {
		t.Error("a query that was stopped has a result")
	}
	module := &discover.Module{}
	q.start(t.Context(), plan.Query{Module: module})
	if <-q.ended(); q.take().Module != module || q.take() != nil {
		t.Error("the result was not taken once")
	}
}
