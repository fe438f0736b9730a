// Package ldcache reads and writes glibc's /etc/ld.so.cache.
//
// It reads the current format, alone or after the libc5 table that glibc wrote
// up to 2.31, and writes the current one, which glibc has read since 2.2.
package ldcache

import (
	"cmp"
	"encoding/binary"
	"strings"

	"nri-nvidia-driver/internal/elffile"
)

const (
	// Path is where the loader looks for its cache.
	Path = "/etc/ld.so.cache"
	// MaxSize bounds a cache file, and the text that its entries refer to.
	MaxSize = 16 << 20

	magic      = "glibc-ld.so.cache1.1"
	headerSize = 48
	entrySize  = 24

	extensionMagic = 0xeaa42174
	sectionSize    = 16
	sectionHWCaps  = 1
	// An entry with this bit is in a glibc-hwcaps directory, whose index is the low word.
	namedHWCaps = 1 << 62
	indexMask   = 1<<32 - 1
)

var le = binary.LittleEndian

// Entry maps a library name to a file.
type Entry struct {
	Name, Path string
	// Flags holds the ABI; the loader takes only entries with its own.
	Flags     uint32
	OSVersion uint32
	HWCap     uint64
	// HWCapsDir is the glibc-hwcaps directory of the file, such as x86-64-v3.
	HWCapsDir string
}

// Flags returns the ABI of 64-bit glibc libraries on a machine.
func Flags(machine elffile.Machine) uint32 {
	if machine == elffile.ARM64 {
		return 0x0a03
	}
	return 0x0303
}

// compareNames is the order of the loader's binary search: runs of digits
// compare as numbers, and after any other character.
func compareNames(a, b string) int {
	for a != "" && b != "" {
		aDigit, bDigit := isDigit(a[0]), isDigit(b[0])
		switch {
		case aDigit && bDigit:
			var x, y string
			x, a = cutNumber(a)
			y, b = cutNumber(b)
			if order := cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y)); order != 0 {
				return order
			}
		case aDigit:
			return 1
		case bDigit:
			return -1
		case a[0] != b[0]:
			return cmp.Compare(a[0], b[0])
		default:
			a, b = a[1:], b[1:]
		}
	}
	return cmp.Compare(len(a), len(b))
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func cutNumber(s string) (number, rest string) {
	end := 0
	for end < len(s) && isDigit(s[end]) {
		end++
	}
	return strings.TrimLeft(s[:end], "0"), s[end:]
}
