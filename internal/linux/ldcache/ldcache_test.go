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

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/test/fixture/elftest"
	. "nri-nvidia-driver/test/fixture/roottest"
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
	parts := []string{"a", "B", "z", "-", "_", "+", "1", "2", "10", "007", ".", "nvidia", "é", "日"}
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
			entry.HWCapsDir = fmt.Sprint("x86-64-v", 2+random.IntN(3))
		}
		entries[i] = entry
	}
	return entries
}

func entriesOf(tb testing.TB, content []byte) []Entry {
	cache, err := Parse(content)
	Must(tb, err)
	return slices.Collect(cache.All())
}

func sorted(entries []Entry) []Entry {
	return slices.SortedStableFunc(slices.Values(entries), func(a, b Entry) int {
		return cmp.Or(CompareNames(elffile.Native(), b.Name, a.Name), cmp.Compare(b.Flags, a.Flags))
	})
}

func TestAddedEntriesGoAroundThoseOfTheirName(t *testing.T) {
	for seed := range uint64(50) {
		all := randomEntries(rand.New(rand.NewPCG(seed, 1)), 600)
		first, own, last := all[:200], all[200:400], all[400:]
		content := Marshal(own)
		for range 2 {
			cache, err := Parse(content)
			Must(t, err)
			if content = cache.With(elffile.Native(), first, last); !slices.Equal(entriesOf(t, content), sorted(all)) {
				t.Fatalf("seed %d: got %v", seed, entriesOf(t, content))
			}
		}
	}
}

func TestNamesCompareAsInTheLoader(t *testing.T) {
	for _, c := range []struct {
		machine       elffile.Machine
		lower, higher string
	}{
		{elffile.AMD64, "libé", "liba"}, {elffile.ARM64, "liba", "libé"}, {elffile.AMD64, "libé", "lib"},
		{elffile.AMD64, "lib9", "lib10"}, {elffile.AMD64, "lib4294967297", "lib2"},
	} {
		if CompareNames(c.machine, c.lower, c.higher) >= 0 || CompareNames(c.machine, c.higher, c.lower) <= 0 {
			t.Errorf("%+v", c)
		}
	}
}

func TestWrittenCacheReadsBackWholeAndLdconfigAgrees(t *testing.T) {
	file := t.TempDir() + "/cache"
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		entries := randomEntries(random, random.IntN(200))
		content := Marshal(entries)
		if entries = sorted(entries); !slices.Equal(entriesOf(t, content), entries) {
			t.Fatalf("seed %d: read back %v; want %v", seed, entriesOf(t, content), entries)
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
	for _, format := range []string{"new", "compat", "old"} {
		ldconfig(t, "-r", root, "-c", format)
		content, err := os.ReadFile(root + Path)
		Must(t, err)
		cache, err := Parse(content)
		Must(t, err)
		// Only in the new format do hwcaps work.
		if theirs := entriesOf(t, content); len(theirs) < len(files)-2 || theirs[0].Flags != Flags(elffile.Native()) {
			t.Fatalf("%s: %d entries of %d: %+v", format, len(theirs), len(files)-1, theirs)
		}
		Must(t, os.WriteFile(root+"/ours", cache.With(elffile.Native(), nil, nil), 0o644))
		listing := strings.Replace(ldconfig(t, "-p", "-C", root+"/ours"), "/ours", Path, 1)
		if format != "compat" && listing != ldconfig(t, "-p", "-C", root+Path) || (format == "new") != strings.Contains(listing, "hwcap: ") {
			t.Errorf("%s: ldconfig prints ours otherwise:\n%.500s", format, listing)
		}
		if theirs := entriesOf(t, content); !slices.Equal(sorted(theirs), theirs) {
			t.Errorf("%s: our order differs", format)
		}
	}
}

func TestOneLongStringCannotBeMultiplied(t *testing.T) {
	content := Marshal(append(randomEntries(rand.New(rand.NewPCG(1, 0)), 1000), Entry{Name: "z", Path: strings.Repeat("x", 1<<20)}))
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
		cache, err := Parse(content)
		if err != nil {
			return
		}
		if again := entriesOf(t, cache.With(elffile.Native(), nil, nil)); !slices.Equal(again, slices.Collect(cache.All())) {
			t.Errorf("read back %+v", again)
		}
	})
}

func BenchmarkRewrite(b *testing.B) {
	for _, count := range []int{900, 9000} {
		entries := randomEntries(rand.New(rand.NewPCG(1, 0)), count+100)
		content := Marshal(entries[100:])
		b.Run(fmt.Sprint("entries=", count), func(b *testing.B) {
			for b.Loop() {
				cache, _ := Parse(content)
				cache.With(elffile.Native(), entries[:100], nil)
			}
		})
	}
}
