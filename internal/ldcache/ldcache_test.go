package ldcache

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/elffile"
	"nri-nvidia-driver/internal/elffile/elftest"
	. "nri-nvidia-driver/internal/rootfs/roottest"
)

// ldconfig runs the real one.
func ldconfig(t *testing.T, args ...string) string {
	t.Helper()
	if _, err := os.Stat("/sbin/ldconfig"); err != nil && os.Getenv("CI") == "" {
		t.Skip("there is no /sbin/ldconfig")
	}
	output, err := exec.Command("/sbin/ldconfig", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("ldconfig %v: %v\n%s", args, err, output)
	}
	return string(output)
}

func randomName(random *rand.Rand) string {
	parts := []string{"a", "B", "z", "-", "_", "+", "1", "2", "10", ".", "nvidia"}
	name := "lib"
	for range 1 + random.IntN(4) {
		name += parts[random.IntN(len(parts))]
	}
	return fmt.Sprint(name, ".so.", random.IntN(12))
}

func randomEntries(random *rand.Rand, count int) []Entry {
	entries := make([]Entry, count)
	for i := range entries {
		entry := Entry{Name: randomName(random), Flags: []uint32{0x0303, 0x0a03, 0x0003}[random.IntN(3)]}
		entry.Path = fmt.Sprint("/dir", i, "/", []string{entry.Name, "other"}[random.IntN(2)])
		if random.IntN(8) == 0 {
			entry.HWCap, entry.HWCapsDir = namedHWCaps, fmt.Sprint("x86-64-v", 2+random.IntN(3))
		}
		entries[i] = entry
	}
	return entries
}

func TestWrittenCacheReadsBackWholeAndLdconfigAgrees(t *testing.T) {
	file := t.TempDir() + "/cache"
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		entries := randomEntries(random, random.IntN(200))
		content := Marshal(entries)
		slices.SortStableFunc(entries, func(a, b Entry) int { return compareNames(b.Name, a.Name) })
		if parsed, err := Parse(content); err != nil || !slices.Equal(parsed, entries) {
			t.Fatalf("seed %d: read back %v, %v; want %v", seed, parsed, err, entries)
		}
		Must(t, os.WriteFile(file, content, 0o644))
		lines := slices.Collect(strings.Lines(ldconfig(t, "-p", "-C", file)))[1:]
		for i, entry := range entries {
			if line := lines[i]; !strings.HasPrefix(line, "\t"+entry.Name+" (") || !strings.HasSuffix(line, " => "+entry.Path+"\n") || !strings.Contains(line, entry.HWCapsDir) {
				t.Fatalf("seed %d: ldconfig prints %q for %+v", seed, line, entry)
			}
		}
	}
}

// The loader's binary search needs our order to be ldconfig's.
func TestReadsWhatLdconfigWritesAndKeepsItsOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 0))
	files := Files{"etc/ld.so.conf": "/libs\n", "libs/glibc-hwcaps/x86-64-v3/libfast.so.1": string(elftest.Library{SONAME: "libfast.so.1"}.Bytes())}
	for range 300 {
		name := randomName(random)
		files["libs/"+name] = string(elftest.Library{SONAME: name}.Bytes())
	}
	root := New(t, files)
	for _, format := range []string{"new", "compat"} {
		ldconfig(t, "-r", root, "-c", format)
		content, err := os.ReadFile(root + Path)
		Must(t, err)
		theirs, err := Parse(content)
		Must(t, err)
		if len(theirs) != len(files)-1 || theirs[0].Flags != Flags(elffile.Native()) || !slices.ContainsFunc(theirs, func(e Entry) bool { return e.HWCapsDir == "x86-64-v3" }) {
			t.Fatalf("%s: %d entries of %d: %+v", format, len(theirs), len(files)-1, theirs)
		}
		shuffled := slices.SortedFunc(slices.Values(theirs), func(a, b Entry) int { return cmp.Compare(a.Path, b.Path) })
		if ours, _ := Parse(Marshal(shuffled)); !slices.Equal(ours, theirs) {
			t.Errorf("%s: our order differs", format)
		}
	}
}

func TestOneLongStringCannotBeMultiplied(t *testing.T) {
	content := Marshal(append(make([]Entry, 1000), Entry{Name: "z", Path: strings.Repeat("x", 1<<20)}))
	for i := 1; i <= 1000; i++ {
		copy(content[headerSize+i*entrySize:], content[headerSize:][:entrySize])
	}
	if _, err := Parse(content); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(Marshal(randomEntries(rand.New(rand.NewPCG(3, 0)), 12)))
	f.Add([]byte(oldMagic + "\x00\x00\x00\x00\x00" + string(Marshal(nil))))
	f.Fuzz(func(t *testing.T, content []byte) {
		entries, err := Parse(content)
		if err != nil {
			return
		}
		slices.SortStableFunc(entries, func(a, b Entry) int { return compareNames(b.Name, a.Name) })
		if again, err := Parse(Marshal(entries)); err != nil || !slices.Equal(again, entries) {
			t.Errorf("read back %+v, %v; want %+v", again, err, entries)
		}
	})
}

func BenchmarkRewrite(b *testing.B) {
	for _, count := range []int{900, 9000} {
		entries, _ := Parse(Marshal(randomEntries(rand.New(rand.NewPCG(1, 0)), count)))
		content := Marshal(entries)
		b.Run(fmt.Sprint("entries=", count), func(b *testing.B) {
			for b.Loop() {
				entries, _ := Parse(content)
				Marshal(entries)
			}
		})
	}
}
