// Package ldcache reads and writes glibc's /etc/ld.so.cache.
//
// It reads the current format and the old one, alone or together, and writes
// the current one, which glibc has read since 2.2.
package ldcache

import (
	"encoding/binary"

	"nri-nvidia-driver/internal/linux/elffile"
)

const (
	// Path is where the loader looks for its cache.
	Path = "/etc/ld.so.cache"
	// MaxSize bounds a cache file, and its entries once they are written again.
	MaxSize = 16 << 20

	magic      = "glibc-ld.so.cache1.1"
	headerSize = 48
	entrySize  = 24

	extensionMagic   = 0xeaa42174
	sectionSize      = 16
	sectionGenerator = 0
	sectionHWCaps    = 1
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

// Flags returns the ABI of glibc libraries for a machine.
func Flags(machine elffile.Machine) uint32 {
	switch machine {
	case elffile.ARM64:
		return 0x0a03
	case elffile.I386:
		return 0x0003
	}
	return 0x0303
}

// CompareNames is the order of the loader's binary search: runs of digits compare
// as numbers, and after any other character. It has the loader's quirks: numbers
// wrap at 32 bits, and bytes are signed except on arm64.
func CompareNames(machine elffile.Machine, a, b string) int {
	first := func(text string) int {
		switch {
		case text == "":
			return 0
		case machine == elffile.ARM64:
			return int(text[0])
		}
		return int(int8(text[0]))
	}
	for a != "" {
		switch x, y := first(a), first(b); {
		case isDigit(x) && isDigit(y):
			if difference := cutNumber(&a) - cutNumber(&b); difference != 0 {
				return int(difference)
			}
		case isDigit(x):
			return 1
		case isDigit(y):
			return -1
		case x != y || b == "":
			return x - y
		default:
			a, b = a[1:], b[1:]
		}
	}
	return -first(b)
}

func isDigit(c int) bool { return '0' <= c && c <= '9' }

func cutNumber(text *string) (number int32) {
	for ; *text != "" && isDigit(int((*text)[0])); *text = (*text)[1:] {
		number = number*10 + int32((*text)[0]-'0')
	}
	return number
}
