package ldcache

import (
	"slices"
	"strings"
)

// Marshal writes a cache. Of entries with one name, the loader takes the first.
func Marshal(entries []Entry) []byte {
	// Indices are cheap to move, and a stable sort is quick on what an old cache has in order.
	order := make([]int, len(entries))
	var hwcapsDirs []string
	textSize := 0
	for i, entry := range entries {
		order[i] = i
		textSize += len(entry.Path) + 1
		if entry.HWCapsDir != "" {
			hwcapsDirs = append(hwcapsDirs, entry.HWCapsDir)
		}
	}
	slices.SortStableFunc(order, func(i, j int) int { return compareNames(entries[j].Name, entries[i].Name) })
	// The loader merges this list with its own, so it must be sorted.
	slices.Sort(hwcapsDirs)
	hwcapsDirs = slices.Compact(hwcapsDirs)

	textStart := headerSize + len(entries)*entrySize
	file := make([]byte, textStart, textStart+textSize)
	addString := func(text string) uint32 {
		file = append(append(file, text...), 0)
		return uint32(len(file) - len(text) - 1)
	}
	for position, i := range order {
		entry := entries[i]
		pathOffset := addString(entry.Path)
		nameOffset := pathOffset + uint32(len(entry.Path)-len(entry.Name))
		if !strings.HasSuffix(entry.Path, entry.Name) {
			nameOffset = addString(entry.Name)
		}
		if entry.HWCapsDir != "" {
			index, _ := slices.BinarySearch(hwcapsDirs, entry.HWCapsDir)
			entry.HWCap |= namedHWCaps | uint64(index)
		}
		record := file[headerSize+position*entrySize:]
		le.PutUint32(record, entry.Flags)
		le.PutUint32(record[4:], nameOffset)
		le.PutUint32(record[8:], pathOffset)
		le.PutUint32(record[12:], entry.OSVersion)
		le.PutUint64(record[16:], entry.HWCap)
	}
	hwcapsOffsets := make([]uint32, len(hwcapsDirs))
	for i, dir := range hwcapsDirs {
		hwcapsOffsets[i] = addString(dir)
	}

	copy(file, magic)
	le.PutUint32(file[20:], uint32(len(entries)))
	le.PutUint32(file[24:], uint32(len(file)-textStart))
	file[28] = 2 // little-endian
	if len(hwcapsOffsets) > 0 {
		file = appendHWCaps(file, hwcapsOffsets)
	}
	return file
}

func appendHWCaps(file []byte, offsets []uint32) []byte {
	file = append(file, make([]byte, -len(file)&3)...)
	start := uint32(len(file))
	le.PutUint32(file[32:], start)
	header := []uint32{extensionMagic, 1, sectionHWCaps, 0, start + 8 + sectionSize, uint32(4 * len(offsets))}
	for _, word := range append(header, offsets...) {
		file = le.AppendUint32(file, word)
	}
	return file
}
