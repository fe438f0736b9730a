package backoff

import (
	"math"
	"testing"
	"time"
)

func TestWaitGrowsToItsBound(t *testing.T) {
	for failures, want := range map[int]time.Duration{0: time.Second, 1: time.Second, 3: 16 * time.Second, 4: time.Minute, math.MaxInt: time.Minute} {
		if got := (Policy{First: time.Second, Factor: 4, Longest: time.Minute}).After(failures); got != want {
			t.Errorf("after %d: %s", failures, got)
		}
	}
}
