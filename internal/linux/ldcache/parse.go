package ldcache

import (
	"errors"
	"iter"
	"strings"
	"unsafe"
)

const (
	oldMagic      = "ld.so-1.7.0"
	oldHeaderSize = 16
	oldEntrySize  = 12
)

// ErrDamaged marks a file that is no well-formed cache.
var ErrDamaged = errors.New("damaged loader cache")

// Cache is a view of a valid file. It copies nothing, since the hook runs within
// the container's memory limit. The zero value is empty.
type Cache struct {
	file []byte
	// The entries start at table, and their strings count from base.
	table, count, entrySize, base int
	hwcaps, generator             span
}

type span struct{ at, size int }

// Parse checks a file, which must not change afterwards.
func Parse(file []byte) (Cache, error) {
	c := Cache{file: file}
	old := strings.HasPrefix(c.from(0), oldMagic)
	oldEnd := oldHeaderSize + c.word(12)*oldEntrySize
	if old {
		c.base = (oldEnd + 7) &^ 7
	}
	switch {
	case strings.HasPrefix(c.from(c.base), magic):
		c.table, c.count, c.entrySize = c.base+headerSize, c.word(c.base+20), entrySize
		c.hwcaps, c.generator = c.section(sectionHWCaps), c.section(sectionGenerator)
	case old:
		c.table, c.count, c.entrySize, c.base = oldHeaderSize, c.word(12), oldEntrySize, oldEnd
	default:
		return Cache{}, ErrDamaged
	}
	if c.table+c.count*c.entrySize > len(file) {
		return Cache{}, ErrDamaged
	}
	// The budget stops many entries that share one long string from multiplying it.
	budget := MaxSize - c.count*entrySize
	for i := range c.count {
		entry, valid := c.entry(i)
		budget -= entry.textSize() + len(entry.HWCapsDir)
		if !valid || budget < 0 {
			return Cache{}, ErrDamaged
		}
	}
	return c, nil
}

// Len returns the number of entries.
func (c *Cache) Len() int { return c.count }

// All yields the entries that the loader can use, in the file's order.
func (c *Cache) All() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for i := range c.count {
			// Where both formats are present, the loader misreads the names of the levels, and so takes no such entry.
			if entry, _ := c.entry(i); (entry.HWCapsDir == "" || c.base == 0) && !yield(entry) {
				return
			}
		}
	}
}

func (c *Cache) entry(i int) (entry Entry, valid bool) {
	valid = true
	stringAt := func(at int) string {
		text, _, terminated := strings.Cut(c.from(c.base+c.word(at)), "\x00")
		valid = valid && terminated
		return text
	}
	at := c.table + i*c.entrySize
	entry = Entry{Flags: le.Uint32(c.file[at:]), Name: stringAt(at + 4), Path: stringAt(at + 8)}
	if c.entrySize == entrySize {
		entry.OSVersion, entry.HWCap = le.Uint32(c.file[at+12:]), le.Uint64(c.file[at+16:])
	}
	if index := int(entry.HWCap & indexMask); entry.HWCap&namedHWCaps != 0 {
		entry.HWCap &^= namedHWCaps | indexMask
		entry.HWCapsDir = stringAt(c.hwcaps.at + 4*index)
		valid = valid && index < c.hwcaps.size/4 && entry.HWCapsDir != ""
	}
	return entry, valid
}

// from returns the rest of the file, which is nothing past its end.
func (c *Cache) from(at int) string {
	return unsafe.String(unsafe.SliceData(c.file), len(c.file))[min(at, len(c.file)):]
}

// word reads a 32-bit number, or zero past the end of the file.
func (c *Cache) word(at int) int {
	if at+4 > len(c.file) {
		return 0
	}
	return int(le.Uint32(c.file[at:]))
}

func (c *Cache) section(tag int) span {
	extension := c.word(c.base + 32)
	if extension == 0 || c.word(extension) != extensionMagic {
		return span{}
	}
	for i := range min(c.word(extension+4), len(c.file)/sectionSize) {
		at := extension + 8 + i*sectionSize
		if found := (span{c.word(at + 8), c.word(at + 12)}); c.word(at) == tag && found.at+found.size <= len(c.file) {
			return found
		}
	}
	return span{}
}
