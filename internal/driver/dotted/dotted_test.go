package dotted

import "testing"

func TestVersionsCompareByNumber(t *testing.T) {
	for _, c := range []struct {
		a, b string
		want int
	}{{"550.120", "550.90.07", 1}, {"580.95.05", "580.95.5", 0}, {"12", "12.0.0", 0}, {"9.9", "10", -1}, {"1", "99999999999999999999999", -1}} {
		if got := Compare(c.a, c.b); got != c.want {
			t.Errorf("Compare(%s, %s) = %d", c.a, c.b, got)
		}
	}
	for _, bad := range []string{"", "1.", ".1", "1..2", "v1", "1a1", "-1"} {
		if Valid(bad) {
			t.Errorf("%q is valid", bad)
		}
	}
}

func TestMajorIsTheFirstPartOfAValidVersion(t *testing.T) {
	for version, want := range map[string]string{"580.95.05": "580", "12.4": "12", "13": "13"} {
		if got := Major(version); got != want || !Valid(version) {
			t.Errorf("%s: got %s, valid %t", version, got, Valid(version))
		}
	}
}

func FuzzCompare(f *testing.F) {
	f.Add("580.95.05", "580.142")
	f.Fuzz(func(t *testing.T, a, b string) {
		if Compare(a, b) != -Compare(b, a) || Compare(a, a+".0") != 0 {
			t.Errorf("no order on %q and %q", a, b)
		}
	})
}
