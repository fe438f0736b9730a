// Package dotted compares versions such as 580.95.05 and 12.4.
package dotted

import (
	"cmp"
	"strings"
)

// Valid reports whether version is one or more numbers joined by dots.
func Valid(version string) bool {
	for part := range strings.SplitSeq(version, ".") {
		if part == "" || strings.Trim(part, "0123456789") != "" {
			return false
		}
	}
	return true
}

// Compare orders two valid versions by number, part by part. A missing part
// counts as zero.
func Compare(a, b string) int {
	for a != "" || b != "" {
		var x, y string
		x, a, _ = strings.Cut(a, ".")
		y, b, _ = strings.Cut(b, ".")
		x, y = strings.TrimLeft(x, "0"), strings.TrimLeft(y, "0")
		if order := cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y)); order != 0 {
			return order
		}
	}
	return 0
}

// Major returns the first part of version.
func Major(version string) string {
	major, _, _ := strings.Cut(version, ".")
	return major
}
