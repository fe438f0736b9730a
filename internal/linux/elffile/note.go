package elffile

import (
	"bytes"
	"fmt"
)

const (
	maxNoteSize    = 64 << 10
	noteHeaderSize = 12
	sectionNote    = 7
)

// Note returns the content of the note in the named section of a 64-bit file,
// or nil if it has none from that owner.
func (f *File) Note(section, owner string) ([]byte, error) {
	if f.class != class64 {
		return nil, nil
	}
	sections, err := f.table(f.sections)
	namesIndex := int(le.Uint16(f.header[62:]))
	if err != nil || namesIndex >= len(sections) {
		return nil, err
	}
	names := le.Uint64(sections[namesIndex][24:])
	for _, header := range sections {
		if le.Uint32(header[4:]) != sectionNote {
			continue
		}
		if name, _ := f.text(names + uint64(le.Uint32(header))); name != section {
			continue
		}
		size := le.Uint64(header[32:])
		if size > maxNoteSize {
			return nil, fmt.Errorf("ELF note %s is over the limit of %d bytes", section, maxNoteSize)
		}
		note, err := f.bytes(le.Uint64(header[24:]), size)
		if err != nil || size < noteHeaderSize {
			return nil, errTruncated
		}
		ownerEnd, contentSize := noteHeaderSize+uint64(le.Uint32(note)), uint64(le.Uint32(note[4:]))
		if ownerEnd+contentSize > size {
			return nil, errTruncated
		}
		if string(bytes.TrimRight(note[noteHeaderSize:ownerEnd], "\x00")) != owner {
			return nil, nil
		}
		// The section holds one text note, padded with NULs on both sides.
		return bytes.Trim(note[ownerEnd:], "\x00"), nil
	}
	return nil, nil
}
