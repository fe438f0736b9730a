// Package backoff is the one rule for how long to wait after repeated failures.
package backoff

import (
	"context"
	"math"
	"time"
)

type Policy struct {
	First, Longest time.Duration
	Factor         float64
}

// After returns the wait that follows so many failures in a row.
func (p Policy) After(failures int) time.Duration {
	return time.Duration(min(float64(p.First)*math.Pow(p.Factor, float64(max(failures-1, 0))), float64(p.Longest)))
}

// Sleep waits, and is false if ctx ends first.
func Sleep(ctx context.Context, wait time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(wait):
	}
	return ctx.Err() == nil
}
