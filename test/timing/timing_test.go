package timing

import "testing"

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
