package probe

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"nri-nvidia-driver/test/fixture/roottest"
)

func TestDeadlineGrowsWithGPUsAndTimeouts(t *testing.T) {
	for _, c := range []struct {
		timeout        time.Duration
		gpus, timeouts int
		want           string
	}{
		{0, 0, 0, "30s"}, {0, 1, 0, "30s"}, {0, 8, 0, "1m22.5s"},
		{4 * time.Second, 2, 1, "10s"}, {4 * time.Second, 2, 2, "20s"}, {4 * time.Second, 2, 100, "40s"},
	} {
		if got := Deadline(c.timeout, c.gpus, c.timeouts).String(); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestNoChildStartsWhileOneIsStuck(t *testing.T) {
	outside := alive
	defer func() { alive = outside }()
	synctest.Test(t, func(t *testing.T) {
		alive = make(chan struct{}, 1)
		started, unstuck := make(chan struct{}, 3), make(chan struct{})
		query := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := ask(ctx, func() (*Report, error) { started <- struct{}{}; <-unstuck; return &Report{}, nil })
			return err
		}
		first, second := query(), query()
		if !errors.Is(first, context.DeadlineExceeded) || !errors.Is(second, ErrEarlierChild) || len(started) != 1 {
			t.Errorf("got %v, then %v, from %d children", first, second, len(started))
		}
		close(unstuck)
		AwaitChild()
		roottest.Must(t, query())
	})
}

func TestChildReportsALibraryThatCannotBeLoaded(t *testing.T) {
	_, err := Ask(t.Context(), Request{Library: t.TempDir() + "/absent.so", Dev: "/dev"})
	roottest.WantError(t, err, "NVML did not initialise")
}
