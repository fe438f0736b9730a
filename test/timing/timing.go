// Package timing measures container starts.
package timing

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"nri-nvidia-driver/test/node"
)

// Sample is a series of times in milliseconds.
type Sample []float64

// Time adds the time that some work takes.
func (s *Sample) Time(work func()) {
	start := time.Now()
	work()
	*s = append(*s, time.Since(start).Seconds()*1000)
}

// TimeStart adds the time to create and start a container, and returns its ID.
func (s *Sample) TimeStart(n *node.Node, c node.Container) (id string) {
	request := n.Request(c)
	// Let the last removal finish. Starts wait for the kernel's RCU grace periods,
	// so a fixed pause would lock them in step and round every time up alike.
	time.Sleep(50*time.Millisecond + rand.N(50*time.Millisecond))
	var err error
	s.Time(func() { id, err = n.Launch(request) })
	n.Must(err)
	return id
}

// Quantile returns the time at a fraction of the sorted series, between two if need be.
func (s Sample) Quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	below, fraction := math.Modf(q * float64(len(s)-1))
	low, high := sorted[int(below)], sorted[min(int(below)+1, len(s)-1)]
	return low + fraction*(high-low)
}

// Median returns the middle time.
func (s Sample) Median() float64 { return s.Quantile(0.5) }

// MedianInterval returns the median's 95% confidence interval. The number of times
// below the true median is binomial, so it holds for any distribution.
func (s Sample) MedianInterval() (low, high float64) {
	reach := min(0.5, 1.96*0.5/math.Sqrt(float64(len(s))))
	return s.Quantile(0.5 - reach), s.Quantile(0.5 + reach)
}

// Mean returns the average.
func (s Sample) Mean() (mean float64) {
	for _, value := range s {
		mean += value / float64(len(s))
	}
	return mean
}

// Minus pairs the rounds of two samples, which cancels the machine's drift.
func (s Sample) Minus(base Sample) Sample {
	differences := make(Sample, len(s))
	for i := range s {
		differences[i] = s[i] - base[i]
	}
	return differences
}

// String gives the median and the quartiles.
func (s Sample) String() string {
	return fmt.Sprintf("%.1f ms (%.1f to %.1f)", s.Median(), s.Quantile(0.25), s.Quantile(0.75))
}
