package elffile

// class tells where a 32-bit or a 64-bit file keeps its fields.
type class struct {
	id                   byte
	wordSize, headerSize int
	segments, sections   headerTable
}

// headerTable is a table whose offset and length are in the file's header.
type headerTable struct{ offsetAt, countAt, entrySize int }

var (
	class32 = class{id: 1, wordSize: 4, headerSize: 52, segments: headerTable{28, 44, 32}, sections: headerTable{32, 48, 40}}
	class64 = class{id: 2, wordSize: 8, headerSize: 64, segments: headerTable{32, 56, 56}, sections: headerTable{40, 60, 64}}
)

func (t headerTable) in(f *File) (offset uint64, count uint16) {
	return f.word(f.header[t.offsetAt:]), le.Uint16(f.header[t.countAt:])
}

func (c class) word(data []byte) uint64 {
	if c.wordSize == 4 {
		return uint64(le.Uint32(data))
	}
	return le.Uint64(data)
}

// extent returns a segment's place in the file and in memory, and its size in the file.
func (c class) extent(segment []byte) (offset, address, size uint64) {
	return c.word(segment[c.wordSize:]), c.word(segment[2*c.wordSize:]), c.word(segment[4*c.wordSize:])
}
