package ldcache

import (
	"errors"
	"strings"
)

const (
	oldMagic      = "ld.so-1.7.0"
	oldHeaderSize = 16
	oldEntrySize  = 12
)

// ErrDamaged marks a file that is no well-formed cache.
var ErrDamaged = errors.New("damaged loader cache")

// Parse returns the entries of a cache, in the file's order.
func Parse(file []byte) ([]Entry, error) {
	p := parser{file: file, text: string(file), budget: MaxSize}
	if strings.HasPrefix(p.text, oldMagic) {
		p.base = (oldHeaderSize + p.word(12)*oldEntrySize + 7) &^ 7
	}
	count := p.word(p.base + 20)
	if p.base+headerSize+count*entrySize > len(file) || !strings.HasPrefix(p.text[p.base:], magic) {
		return nil, ErrDamaged
	}
	hwcaps, hwcapsCount := p.hwcapsTable()
	entries := make([]Entry, count)
	for i := range entries {
		at := p.base + headerSize + i*entrySize
		entry := Entry{
			Flags:     le.Uint32(file[at:]),
			Name:      p.stringAt(at + 4),
			Path:      p.stringAt(at + 8),
			OSVersion: le.Uint32(file[at+12:]),
			HWCap:     le.Uint64(file[at+16:]),
		}
		if index := int(entry.HWCap & indexMask); entry.HWCap&namedHWCaps != 0 {
			entry.HWCap &^= indexMask
			entry.HWCapsDir = p.stringAt(hwcaps + 4*index)
			p.damaged = p.damaged || index >= hwcapsCount || entry.HWCapsDir == ""
		}
		if p.damaged {
			return nil, ErrDamaged
		}
		entries[i] = entry
	}
	return entries, nil
}

type parser struct {
	file []byte
	text string
	// base is where the current format starts; string offsets count from it.
	base int
	// budget stops many entries that share one long string from multiplying it.
	budget  int
	damaged bool
}

// word reads a 32-bit number, or zero past the end of the file.
func (p *parser) word(at int) int {
	if at+4 > len(p.file) {
		return 0
	}
	return int(le.Uint32(p.file[at:]))
}

// stringAt reads the string whose offset is stored at the given place.
func (p *parser) stringAt(at int) string {
	start := min(p.base+p.word(at), len(p.text))
	text, _, terminated := strings.Cut(p.text[start:], "\x00")
	p.budget -= len(text)
	p.damaged = p.damaged || !terminated || p.budget < 0
	return text
}

// hwcapsTable finds the offsets of the glibc-hwcaps directory names.
func (p *parser) hwcapsTable() (at, count int) {
	extension := p.word(p.base + 32)
	if extension == 0 || p.word(extension) != extensionMagic {
		return 0, 0
	}
	for i := range min(p.word(extension+4), len(p.file)/sectionSize) {
		if section := extension + 8 + i*sectionSize; p.word(section) == sectionHWCaps {
			return p.word(section + 8), p.word(section+12) / 4
		}
	}
	return 0, 0
}
