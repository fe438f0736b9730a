// Package elftest makes small ELF files for tests, for any machine.
package elftest

import (
	"bytes"
	"debug/elf"
	"encoding/binary"

	"nri-nvidia-driver/internal/elffile"
)

// Library describes a shared object.
type Library struct {
	// Machine defaults to the native one.
	Machine elffile.Machine
	SONAME  string
	Needed  []string
	// Text is put among its strings, as a program's version is.
	Text string
	// CompatNote is the content of its CUDA forward-compatibility note.
	CompatNote string
}

// Bytes returns the file.
func (l Library) Bytes() []byte {
	const headersSize, base = 64 + 2*56, 0x10000
	if l.Machine == 0 {
		l.Machine = elffile.Native()
	}
	if l.Machine == elffile.I386 {
		return l.bytes32()
	}
	text := []byte("\x00" + l.Text + "\x00")
	add := func(s string) uint64 {
		text = append(append(text, s...), 0)
		return uint64(len(text) - len(s) - 1)
	}
	dynamic := []elf.Dyn64{{Tag: int64(elf.DT_STRTAB), Val: base + headersSize}}
	if l.SONAME != "" {
		dynamic = append(dynamic, elf.Dyn64{Tag: int64(elf.DT_SONAME), Val: add(l.SONAME)})
	}
	for _, name := range l.Needed {
		dynamic = append(dynamic, elf.Dyn64{Tag: int64(elf.DT_NEEDED), Val: add(name)})
	}
	noteName := add(".note.cuda.fwd_compatibility")
	dynamicBytes := pack(append(dynamic, elf.Dyn64{}))
	note := append(pack([]uint32{19, uint32(len(l.CompatNote)), 0}), "NVIDIA Corporation\x00\x00"+l.CompatNote...)

	dynamicAt := uint64(headersSize + len(text))
	noteAt := dynamicAt + uint64(len(dynamicBytes))
	sectionsAt := noteAt + uint64(len(note))
	sections := []elf.Section64{{}, {Type: uint32(elf.SHT_STRTAB), Off: headersSize, Size: uint64(len(text))}}
	if l.CompatNote != "" {
		sections = append(sections, elf.Section64{Name: uint32(noteName), Type: uint32(elf.SHT_NOTE), Off: noteAt, Size: uint64(len(note))})
	}
	header := elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_DYN), Machine: uint16(l.Machine), Version: 1,
		Phoff: 64, Shoff: sectionsAt, Ehsize: 64, Phentsize: 56, Phnum: 2, Shentsize: 64, Shnum: uint16(len(sections)), Shstrndx: 1,
	}
	segments := []elf.Prog64{
		{Type: uint32(elf.PT_LOAD), Vaddr: base, Filesz: sectionsAt},
		{Type: uint32(elf.PT_DYNAMIC), Off: dynamicAt, Filesz: uint64(len(dynamicBytes))},
	}
	return bytes.Join([][]byte{pack(header), pack(segments), text, dynamicBytes, note, pack(sections)}, nil)
}

// bytes32 has only the SONAME.
func (l Library) bytes32() []byte {
	const headersSize = 52 + 2*32
	dynamic := pack([]elf.Dyn32{{Tag: int32(elf.DT_STRTAB), Val: headersSize + 3*8}, {Tag: int32(elf.DT_SONAME), Val: 1}, {}})
	text := []byte("\x00" + l.SONAME + "\x00")
	header := elf.Header32{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 1, 1, 1}, Type: uint16(elf.ET_DYN), Machine: uint16(l.Machine), Version: 1,
		Phoff: 52, Ehsize: 52, Phentsize: 32, Phnum: 2,
	}
	segments := []elf.Prog32{
		{Type: uint32(elf.PT_LOAD), Filesz: uint32(headersSize + len(dynamic) + len(text))},
		{Type: uint32(elf.PT_DYNAMIC), Off: headersSize, Filesz: uint32(len(dynamic))},
	}
	return bytes.Join([][]byte{pack(header), pack(segments), dynamic, text}, nil)
}

func pack[T any](value T) []byte {
	packed, _ := binary.Append(nil, binary.LittleEndian, value)
	return packed
}
