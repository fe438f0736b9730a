package hook

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	// maxEntries bounds the entries of the directories that one goroutine lists, all together.
	maxEntries = 200_000
	// maxVisits bounds how often it goes through them, as many names may lead to one directory.
	maxVisits = 20 * maxEntries
	// optionalTime is how long a container that may not want the driver is held up for it.
	optionalTime = 15 * time.Second

	// The hook shares the container's memory limit. It needs so much to start, and so much in all at each limit.
	baseMemory, cacheMemory, entriesMemory = 12 << 20, 64 << 20, 128 << 20
)

func (c *container) cacheLimit() int { return c.shrink(ldcache.MaxSize, cacheMemory) }
func (c *container) entryLimit() int { return c.shrink(maxEntries, entriesMemory) }

// shrink fits a limit to a small container, in which the hook would otherwise be killed.
func (c *container) shrink(limit int, needed int64) int {
	if memory := c.spec.Linux.Resources.Memory.Limit; 0 < memory && memory < needed {
		return int(int64(limit) * max(memory-baseMemory, 1<<20) / (needed - baseMemory))
	}
	return limit
}

// mayGoOn is false once any limit is passed.
func (c *container) mayGoOn() bool {
	if !c.deadline.IsZero() && time.Now().After(c.deadline) {
		c.noteLimit(fmt.Errorf("there is so much for its CPU limit that the hook is %w of %s", rootfs.ErrLimit, optionalTime))
	}
	return c.overLimit == nil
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
	if c.entryLimit() < maxEntries {
		fix += fmt.Sprintf(", or raise the container's memory limit to %d MiB", entriesMemory>>20)
	}
	return fmt.Errorf("in the image or the pod, %w; %s", err, fix)
}

// list returns the entries of an image directory in no order, or none if it is no such thing.
func (c *container) list(unsafeDir string) []fs.DirEntry { return c.listThrough(c.root, unsafeDir) }

func (c *container) listThrough(root *rootfs.Root, unsafeDir string) []fs.DirEntry {
	if !c.mayGoOn() {
		return nil
	}
	info, err := root.Stat(unsafeDir)
	if err != nil {
		return nil
	}
	limit := c.entryLimit()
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
