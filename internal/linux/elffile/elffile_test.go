package elffile_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/test/fixture/elftest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

const section, owner = ".note.cuda.fwd_compatibility", "NVIDIA Corporation"

var sample = elftest.Library{Machine: elffile.ARM64, SONAME: "libcuda.so.1", Needed: []string{"libc.so.6", "libm.so.6"}, CompatNote: "{}"}

func read(content []byte) (*elffile.File, error) {
	return elffile.Read(bytes.NewReader(content), int64(len(content)), elffile.ARM64, elffile.I386)
}

func TestReadsNamesAndNote(t *testing.T) {
	file, err := read(sample.Bytes())
	Must(t, err)
	needed, err := file.Needed()
	Must(t, err)
	note, err := file.Note(section, owner)
	Must(t, err)
	if !file.Shared || file.SONAME != sample.SONAME || !slices.Equal(needed, sample.Needed) || string(note) != "{}" {
		t.Errorf("got %+v, %v, %q", file, needed, note)
	}
	if note, err := file.Note(section, "another"); note != nil || err != nil {
		t.Errorf("another owner's note: %q, %v", note, err)
	}
}

var sample32 = elftest.Library{Machine: elffile.I386, SONAME: "libcuda.so.1"}

func TestReadsA32BitLibrary(t *testing.T) {
	whole := sample32.Bytes()
	if file, err := read(whole); err != nil || file.Machine != elffile.I386 || file.SONAME != sample32.SONAME {
		t.Errorf("got %+v, %v", file, err)
	}
	for length := range whole {
		if _, err := read(whole[:length]); err == nil {
			t.Fatalf("read a file cut to %d bytes", length)
		}
	}
}

func TestRefusesWhatIsNoWholeLibraryOfOurs(t *testing.T) {
	whole := sample.Bytes()
	for length := range whole {
		if _, err := read(whole[:length]); err == nil {
			t.Fatalf("read a file cut to %d bytes", length)
		}
	}
	for name, content := range map[string][]byte{"32-bit": bytes.Replace(whole, []byte("ELF\x02"), []byte("ELF\x01"), 1), "amd64": elftest.Library{Machine: elffile.AMD64}.Bytes()} {
		if _, err := read(content); !errors.Is(err, elffile.ErrForeign) {
			t.Errorf("%s: %v", name, err)
		}
	}
	_, err := read(elftest.Library{Machine: elffile.ARM64, SONAME: "../../etc/passwd"}.Bytes())
	WantError(t, err, "is a path")
	_, err = read(elftest.Library{Machine: elffile.ARM64, Needed: make([]string, 300)}.Bytes())
	WantError(t, err, "limit of 256")
	file, err := read(elftest.Library{Machine: elffile.ARM64, CompatNote: strings.Repeat(" ", 1<<17)}.Bytes())
	Must(t, err)
	_, err = file.Note(section, owner)
	WantError(t, err, "limit of 65536")
}

func FuzzRead(f *testing.F) {
	f.Add(sample.Bytes())
	f.Add(sample32.Bytes())
	f.Fuzz(func(t *testing.T, content []byte) {
		file, err := read(content)
		if err != nil {
			return
		}
		needed, _ := file.Needed()
		note, _ := file.Note(section, owner)
		if strings.Contains(strings.Join(append(needed, file.SONAME), ""), "/") || len(note) > len(content) {
			t.Errorf("got %q, %q, %q", file.SONAME, needed, note)
		}
	})
}
