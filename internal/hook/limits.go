package hook

import (
	"errors"
	"fmt"
	"io/fs"

	"nri-nvidia-driver/internal/rootfs"
)

const (
	// maxEntries bounds the entries of the directories that one goroutine lists, all together.
	maxEntries = 200_000
	// maxVisits bounds how often it goes through them, as many names may lead to one directory.
	maxVisits = 20 * maxEntries
	// ampleMemory has room for input at the limits.
	ampleMemory = 64 << 20
)

// within shrinks a limit for a small container. The hook shares its memory, and would be killed.
func (c *container) within(limit int) int {
	if memory := c.spec.Linux.Resources.Memory.Limit; 0 < memory && memory < ampleMemory {
		return int(int64(limit) * memory / ampleMemory)
	}
	return limit
}

func (c *container) noteLimit(err error) {
	if c.overLimit == nil && errors.Is(err, rootfs.ErrLimit) {
		c.overLimit = err
	}
}

func (c *container) explainLimit(err error) error {
	if !errors.Is(err, rootfs.ErrLimit) {
		return err
	}
	fix := "shrink or remove it"
	if c.within(maxEntries) < maxEntries {
		fix += fmt.Sprintf(", or raise the container's memory limit to %d MiB", ampleMemory>>20)
	}
	return fmt.Errorf("in the image or the pod, %w; %s", err, fix)
}

// list returns the entries of an image directory in no order, or none if it is no such thing.
func (c *container) list(unsafeDir string) []fs.DirEntry { return c.listThrough(c.root, unsafeDir) }

func (c *container) listThrough(root *rootfs.Root, unsafeDir string) []fs.DirEntry {
	if c.overLimit != nil {
		return nil
	}
	info, err := root.Stat(unsafeDir)
	if err != nil {
		return nil
	}
	limit := c.within(maxEntries)
	entries, known := c.listings[info.ID()]
	if !known {
		entries, err = root.ReadDirUnsorted(unsafeDir, limit)
		c.noteLimit(err)
		c.listings[info.ID()], c.listed = entries, c.listed+len(entries)
	}
	switch c.visits += len(entries); {
	case c.listed > limit:
		c.noteLimit(fmt.Errorf("directory %q brings the search %w of %d entries", unsafeDir, rootfs.ErrLimit, limit))
	case c.visits > maxVisits:
		c.noteLimit(fmt.Errorf("directory %q is named so often that the search is %w of %d steps", unsafeDir, rootfs.ErrLimit, maxVisits))
	default:
		return entries
	}
	return nil
}
