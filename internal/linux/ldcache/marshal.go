package ldcache

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/linux/elffile"
)

// Marshal writes a cache for this machine. Of entries with one name, the loader takes the first.
func Marshal(entries []Entry) []byte { return new(Cache).With(elffile.Native(), entries, nil) }

// With writes the cache with more entries, which go before and after its own of
// the same name. Its own keep their order, unless they are added again.
func (c *Cache) With(machine elffile.Machine, first, last []Entry) []byte {
	w := writer{hwcaps: map[string]int{}}
	count, textSize := 0, 0
	entries := c.merged(machine, first, last)
	for entry := range entries {
		count, textSize = count+1, textSize+entry.textSize()
		if entry.HWCapsDir != "" {
			w.hwcaps[entry.HWCapsDir] = 0
		}
	}
	textStart := headerSize + count*entrySize
	const roomForExtension = 1 << 10
	w.file = make([]byte, textStart, textStart+textSize+roomForExtension)
	var hwcapsOffsets []byte
	// The loader merges this list with its own, so it must be sorted.
	for index, dir := range slices.Sorted(maps.Keys(w.hwcaps)) {
		w.hwcaps[dir], hwcapsOffsets = index, le.AppendUint32(hwcapsOffsets, w.addString(dir))
	}
	at := headerSize
	for entry := range entries {
		w.putEntry(at, entry)
		at += entrySize
	}
	copy(w.file, magic)
	le.PutUint32(w.file[20:], uint32(count))
	le.PutUint32(w.file[24:], uint32(len(w.file)-textStart))
	w.file[28] = 2 // little-endian
	w.addExtension(map[uint32][]byte{sectionHWCaps: hwcapsOffsets, sectionGenerator: c.file[c.generator.at:][:c.generator.size]})
	return w.file
}

// merged yields the entries in ldconfig's order: by name and then by ABI, both descending.
func (c *Cache) merged(machine elffile.Machine, first, last []Entry) iter.Seq[Entry] {
	order := func(a, b Entry) int {
		return cmp.Or(CompareNames(machine, b.Name, a.Name), cmp.Compare(b.Flags, a.Flags))
	}
	// rank is the place that an added entry takes among the cache's own of its name.
	type addition struct {
		*Entry
		rank int
	}
	added := make([]addition, 0, len(first)+len(last))
	type key struct{ name, path string }
	isAdded := make(map[key]bool, cap(added))
	for i, entries := range [][]Entry{first, last} {
		rank := []int{-1, +1}[i]
		for j := range entries {
			if entry := &entries[j]; !isAdded[key{entry.Name, entry.Path}] {
				added, isAdded[key{entry.Name, entry.Path}] = append(added, addition{entry, rank}), true
			}
		}
	}
	slices.SortStableFunc(added, func(a, b addition) int { return order(*a.Entry, *b.Entry) })
	return func(yield func(Entry) bool) {
		pending := added
		for own := range c.All() {
			for ; len(pending) > 0 && cmp.Or(order(*pending[0].Entry, own), pending[0].rank) < 0; pending = pending[1:] {
				if !yield(*pending[0].Entry) {
					return
				}
			}
			if !isAdded[key{own.Name, own.Path}] && !yield(own) {
				return
			}
		}
		for _, rest := range pending {
			if !yield(*rest.Entry) {
				return
			}
		}
	}
}

func (e Entry) textSize() int {
	if strings.HasSuffix(e.Path, e.Name) {
		return len(e.Path) + 1
	}
	return len(e.Path) + len(e.Name) + 2
}

type writer struct {
	file []byte
	// hwcaps numbers the glibc-hwcaps directories.
	hwcaps map[string]int
}

func (w *writer) addString(text string) uint32 {
	w.file = append(append(w.file, text...), 0)
	return uint32(len(w.file) - len(text) - 1)
}

func (w *writer) putEntry(at int, entry Entry) {
	pathOffset := w.addString(entry.Path)
	nameOffset := pathOffset + uint32(len(entry.Path)-len(entry.Name))
	if !strings.HasSuffix(entry.Path, entry.Name) {
		nameOffset = w.addString(entry.Name)
	}
	if entry.HWCapsDir != "" {
		entry.HWCap |= namedHWCaps | uint64(w.hwcaps[entry.HWCapsDir])
	}
	record := w.file[at:]
	le.PutUint32(record, entry.Flags)
	le.PutUint32(record[4:], nameOffset)
	le.PutUint32(record[8:], pathOffset)
	le.PutUint32(record[12:], entry.OSVersion)
	le.PutUint64(record[16:], entry.HWCap)
}

func (w *writer) addExtension(sections map[uint32][]byte) {
	maps.DeleteFunc(sections, func(_ uint32, content []byte) bool { return len(content) == 0 })
	if len(sections) == 0 {
		return
	}
	header := []uint32{extensionMagic, uint32(len(sections))}
	for _, tag := range slices.Sorted(maps.Keys(sections)) {
		w.align()
		header = append(header, tag, 0, uint32(len(w.file)), uint32(len(sections[tag])))
		w.file = append(w.file, sections[tag]...)
	}
	w.align()
	le.PutUint32(w.file[32:], uint32(len(w.file)))
	for _, word := range header {
		w.file = le.AppendUint32(w.file, word)
	}
}

func (w *writer) align() { w.file = append(w.file, make([]byte, -len(w.file)&3)...) }
