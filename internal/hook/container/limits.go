package container

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	// MaxEntries bounds the entries of the directories that one goroutine lists, all together.
	MaxEntries = 200_000
	// maxVisits bounds how often it goes through them, as many names may lead to one directory.
	maxVisits = 20 * MaxEntries
	// volumesShare is the part of MaxEntries that may be listed on volumes besides, in the search for libraries.
	volumesShare = 10
	maxKnownDirs = 256
	// MaxConfigSize bounds a configuration file, and MaxPathLength a path in one or in a variable.
	MaxConfigSize, MaxPathLength = 256 << 10, 1024
	// MaxManifestSize bounds a Vulkan, EGL or OpenCL manifest, and so a file that Undo can restore.
	MaxManifestSize = 64 << 10
	// maxEnvPaths bounds the paths in one variable.
	maxEnvPaths    = 4096
	maxRuntimeJSON = 32 << 20
	// OptionalTimeout is how long a container that may not want the driver waits for it.
	OptionalTimeout = 15 * time.Second

	// The hook shares the container's memory limit. It needs this much to start, for the largest cache, and for MaxEntries.
	baseMemory, cacheMemory, entriesMemory = 12 << 20, 64 << 20, 128 << 20
)

// CacheLimit and EntryLimit bound the loader cache and the listed entries in this container.
func (c *Container) CacheLimit() int { return c.scaleToMemory(ldcache.MaxSize, cacheMemory) }
func (c *Container) EntryLimit() int { return c.scaleToMemory(MaxEntries, entriesMemory) }

// scaleToMemory lowers a limit for a small container, in which the hook would otherwise be killed.
func (c *Container) scaleToMemory(limit int, needed int64) int {
	if memory := c.Spec.Linux.Resources.Memory.Limit; 0 < memory && memory < needed {
		return int(int64(limit) * max(memory-baseMemory, 1<<20) / (needed - baseMemory))
	}
	return limit
}

// IsOptional reports whether the container starts without the driver rather than fail.
func (c *Container) IsOptional() bool { return !c.Deadline.IsZero() }

// WithinLimits is false once any limit is passed.
func (c *Container) WithinLimits() bool {
	if c.IsOptional() && time.Now().After(c.Deadline) {
		c.RecordLimit(fmt.Errorf("there is so much for its CPU limit that the hook is %w of %s", rootfs.ErrLimit, OptionalTimeout))
	}
	return c.OverLimit == nil
}

// RecordLimit keeps the first error that is about a limit, and ignores any other.
func (c *Container) RecordLimit(err error) {
	if c.OverLimit == nil && errors.Is(err, rootfs.ErrLimit) {
		c.OverLimit = err
	}
}

// ExplainLimit adds the fix to an error that is about a limit.
func (c *Container) ExplainLimit(err error) error {
	if !errors.Is(err, rootfs.ErrLimit) {
		return err
	}
	fix := "shrink or remove it"
	if c.EntryLimit() < MaxEntries {
		fix += fmt.Sprintf(", or raise the container's memory limit to %d MiB", entriesMemory>>20)
	}
	return fmt.Errorf("in the image or the pod, %w; %s", err, fix)
}

// List returns the unsorted entries of an image directory, or none. Each directory is read only once.
func (c *Container) List(unsafeDir string) []fs.DirEntry { return c.ListIn(c.Image, unsafeDir) }

// ListIn is List through Image or WithVolumes.
func (c *Container) ListIn(root *rootfs.Root, unsafeDir string) []fs.DirEntry {
	if !c.WithinLimits() {
		return nil
	}
	info, err := c.stat(root, unsafeDir)
	if err != nil {
		return nil
	}
	return c.list(root, unsafeDir, info)
}

// ListAnywhere is List for a directory that may be on a volume. It also returns the directory's ID.
func (c *Container) ListAnywhere(unsafeDir string) (rootfs.FileID, []fs.DirEntry) {
	root, info := c.Locate(unsafeDir)
	if info == nil || !c.WithinLimits() {
		return rootfs.FileID{}, nil
	}
	if _, known := c.listings[info.ID()]; !known && root != c.Image {
		room := c.EntryLimit()/volumesShare - c.listedOnVolumes
		entries, err := root.ReadDirUnsorted(unsafeDir, room)
		if errors.Is(err, rootfs.ErrLimit) {
			c.listedOnVolumes += room
		}
		c.listings[info.ID()], c.listedOnVolumes = entries, c.listedOnVolumes+len(entries)
	}
	return info.ID(), c.list(root, unsafeDir, info)
}

func (c *Container) list(root *rootfs.Root, unsafeDir string, info *rootfs.Info) []fs.DirEntry {
	limit := c.EntryLimit()
	entries, known := c.listings[info.ID()]
	if !known {
		var err error
		entries, err = root.ReadDirUnsorted(unsafeDir, limit)
		c.RecordLimit(err)
		c.listings[info.ID()], c.listed = entries, c.listed+len(entries)
	}
	c.visits += len(entries)
	switch {
	case c.listed > limit:
		c.RecordLimit(fmt.Errorf("directory %q brings the search %w of %d entries", unsafeDir, rootfs.ErrLimit, limit))
	case c.visits > maxVisits:
		c.RecordLimit(fmt.Errorf("directory %q is named so often that the search is %w of %d steps", unsafeDir, rootfs.ErrLimit, maxVisits))
	default:
		return entries
	}
	return nil
}
