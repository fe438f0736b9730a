// Package elffile reads the few facts that we need from a shared library.
//
// The files come from container images and we read them as root. debug/elf is
// not hardened against such input, so every read here has a fixed bound.
package elffile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	maxHeaders     = 1024
	maxDynamicSize = 64 << 10
	maxNeeded      = 256
	maxNameLength  = 255

	typeShared     = 3
	segmentLoad    = 1
	segmentDynamic = 2
	tagNeeded      = 1
	tagStrings     = 5
	tagSONAME      = 14
)

var (
	// ErrForeign marks a file for another machine.
	ErrForeign = errors.New("built for another machine or word size")

	errNotELF    = errors.New("not an ELF file")
	errTruncated = errors.New("ELF file is cut short or damaged")

	le = binary.LittleEndian
)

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

// File is an open little-endian ELF file.
type File struct {
	Machine Machine
	// Shared is set for a library or a position-independent program.
	Shared bool
	// SONAME is empty, or usable as a file name.
	SONAME string

	class
	reader  io.ReaderAt
	size    uint64
	header  []byte
	strings uint64
	needed  []uint64
}

// Open is Read for a regular file under a root. done closes it, and is never nil.
func Open(root *rootfs.Root, unsafePath string, machines ...Machine) (elf *File, done func(), err error) {
	file, size, err := root.OpenRegular(unsafePath)
	if err == nil {
		elf, err = Read(file, size, machines...)
	}
	return elf, func() { file.Close() }, err
}

// Read parses the headers of a file that must be for one of the given machines.
func Read(reader io.ReaderAt, size int64, machines ...Machine) (*File, error) {
	f := &File{reader: reader, size: uint64(size), class: class64}
	var err error
	if f.header, err = f.bytes(0, min(f.size, uint64(class64.headerSize))); err != nil || !bytes.HasPrefix(f.header, []byte("\x7fELF")) {
		return nil, errNotELF
	}
	if len(f.header) < 20 {
		return nil, errTruncated
	}
	f.Machine = Machine(le.Uint16(f.header[18:]))
	if f.Machine == I386 {
		f.class = class32
	}
	if f.header[4] != f.id || f.header[5] != 1 || !slices.Contains(machines, f.Machine) {
		return nil, ErrForeign
	}
	if len(f.header) < f.headerSize {
		return nil, errTruncated
	}
	// Section headers come last, so they show a file that is still being copied.
	if offset, count := f.sections.in(f); !f.contains(offset, uint64(count)*uint64(f.sections.entrySize)) {
		return nil, errTruncated
	}
	f.Shared = le.Uint16(f.header[16:]) == typeShared
	if err := f.readDynamic(); err != nil {
		return nil, err
	}
	return f, nil
}

// Needed lists the libraries that the file depends on.
func (f *File) Needed() ([]string, error) {
	names := make([]string, len(f.needed))
	for i, offset := range f.needed {
		var err error
		if names[i], err = f.fileName(f.strings + offset); err != nil {
			return nil, err
		}
	}
	return names, nil
}

func (f *File) readDynamic() error {
	segments, err := f.table(f.segments)
	if err != nil {
		return err
	}
	var dynamic []byte
	for _, segment := range segments {
		offset, _, size := f.extent(segment)
		switch kind := le.Uint32(segment); {
		case kind == segmentLoad && !f.contains(offset, size):
			return errTruncated
		case kind == segmentDynamic && size > maxDynamicSize:
			return fmt.Errorf("ELF dynamic section is over the limit of %d bytes", maxDynamicSize)
		case kind == segmentDynamic && dynamic == nil:
			if dynamic, err = f.bytes(offset, size); err != nil {
				return err
			}
		}
	}
	var soname uint64
	for ; len(dynamic) >= 2*f.wordSize && f.word(dynamic) != 0; dynamic = dynamic[2*f.wordSize:] {
		switch value := f.word(dynamic[f.wordSize:]); f.word(dynamic) {
		case tagStrings:
			f.strings = f.fileOffset(segments, value)
		case tagSONAME:
			soname = value
		case tagNeeded:
			f.needed = append(f.needed, value)
		}
	}
	if len(f.needed) > maxNeeded {
		return fmt.Errorf("ELF file is over the limit of %d dependencies", maxNeeded)
	}
	if f.strings == 0 && (soname != 0 || f.needed != nil) {
		return errTruncated
	}
	if soname != 0 {
		f.SONAME, err = f.fileName(f.strings + soname)
	}
	return err
}

// fileOffset maps an address to its place in the file, or to 0.
func (f *File) fileOffset(segments [][]byte, address uint64) uint64 {
	for _, segment := range segments {
		offset, start, size := f.extent(segment)
		if le.Uint32(segment) == segmentLoad && address >= start && address-start < size {
			return offset + address - start
		}
	}
	return 0
}

// fileName reads a string that callers will use as one part of a path.
func (f *File) fileName(offset uint64) (string, error) {
	name, err := f.text(offset)
	if err == nil && (name == "." || name == ".." || strings.Contains(name, "/")) {
		return "", fmt.Errorf("ELF library name %q is a path", name)
	}
	return name, err
}

func (f *File) text(offset uint64) (string, error) {
	data, err := f.bytes(offset, min(maxNameLength+1, f.size-offset))
	text, _, terminated := bytes.Cut(data, []byte{0})
	if err != nil || !terminated {
		return "", errTruncated
	}
	return string(text), nil
}

func (f *File) table(place headerTable) ([][]byte, error) {
	offset, count := place.in(f)
	if count > maxHeaders {
		return nil, fmt.Errorf("ELF file is over the limit of %d headers", maxHeaders)
	}
	data, err := f.bytes(offset, uint64(count)*uint64(place.entrySize))
	return slices.AppendSeq(make([][]byte, 0, count), slices.Chunk(data, place.entrySize)), err
}

func (f *File) contains(offset, size uint64) bool { return offset <= f.size && size <= f.size-offset }

func (f *File) bytes(offset, size uint64) ([]byte, error) {
	if !f.contains(offset, size) {
		return nil, errTruncated
	}
	data := make([]byte, size)
	if n, _ := f.reader.ReadAt(data, int64(offset)); n < len(data) {
		return nil, errTruncated
	}
	return data, nil
}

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
