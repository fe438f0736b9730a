package timing

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestQuartilesOfAFewTimes(t *testing.T) {
	for want, sample := range map[string]Sample{
		"25.0 ms (17.5 to 32.5)": {40, 10, 30, 20},
		"20.0 ms (15.0 to 25.0)": {30, 10, 20},
		"7.0 ms (7.0 to 7.0)":    {7},
	} {
		if got := sample.String(); got != want {
			t.Errorf("%v: got %s, want %s", []float64(sample), got, want)
		}
	}
}

func TestMedianIntervalHoldsTheTrueMedian19TimesOf20(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	held := 0
	for range 1000 {
		s := make(Sample, 100)
		for i := range s {
			s[i] = random.ExpFloat64()
		}
		if low, high := s.MedianInterval(); low <= math.Ln2 && math.Ln2 <= high {
			held++
		}
	}
	if held < 930 || held > 970 {
		t.Errorf("it held the median %d times of 1000", held)
	}
}
