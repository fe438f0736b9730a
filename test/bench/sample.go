package main

import (
	"fmt"
	"slices"
	"time"
)

// sample is a series of times in milliseconds.
type sample []float64

func (s *sample) time(work func()) {
	start := time.Now()
	work()
	*s = append(*s, time.Since(start).Seconds()*1000)
}

func (s sample) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)]
}

func (s sample) median() float64 { return s.quantile(0.5) }

// minus pairs the rounds of two samples, which cancels the machine's drift.
func (s sample) minus(base sample) sample {
	differences := make(sample, len(s))
	for i := range s {
		differences[i] = s[i] - base[i]
	}
	return differences
}

// String gives the median and the quartiles.
func (s sample) String() string {
	return fmt.Sprintf("%.1f ms (%.1f to %.1f)", s.median(), s.quantile(0.25), s.quantile(0.75))
}
