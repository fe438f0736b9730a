package hook

import (
	"errors"
	"fmt"
	"io/fs"

	"nri-nvidia-driver/internal/elffile"
	"nri-nvidia-driver/internal/rootfs"
)

// maxEntries bounds the directory entries that one goroutine lists, all together.
const maxEntries = 200_000

// container is the root of a container that has not started yet.
type container struct {
	// root reaches the image's own files and nothing that is mounted on them.
	root *rootfs.Root
	// withVolumes also reaches mounts. Nothing is written through it.
	withVolumes *rootfs.Root
	machine     elffile.Machine
	spec        spec

	builtIn map[elffile.Machine][]string
	// filled holds the directories that have a link to each library of a set.
	filled map[rootfs.FileID]*librarySet
	// links has one of those for each target, and opened their directories.
	links    map[string]madeLink
	opened   []*rootfs.Root
	listings map[rootfs.FileID][]fs.DirEntry
	// work counts the entries handed out by list, and overLimit is set once
	// anything was too large, since callers otherwise pass over what they cannot read.
	work          int
	manifestReads int
	overLimit     error
}

func newContainer(root *rootfs.Root, machine elffile.Machine) *container {
	return &container{
		root: root.OwnMount(), withVolumes: root, machine: machine, links: map[string]madeLink{},
		builtIn: map[elffile.Machine][]string{}, filled: map[rootfs.FileID]*librarySet{}, listings: map[rootfs.FileID][]fs.DirEntry{},
	}
}

// twin returns a view of the same container for another goroutine.
func (c *container) twin() *container {
	other := newContainer(c.withVolumes, c.machine)
	other.spec = c.spec
	return other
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
	entries, known := c.listings[info.ID()]
	if !known {
		entries, err = root.ReadDirUnsorted(unsafeDir, maxEntries)
		c.noteLimit(err)
		c.listings[info.ID()] = entries
	}
	if c.work += len(entries); c.work > maxEntries {
		c.noteLimit(fmt.Errorf("directory %q brings the library search %w of %d entries", unsafeDir, rootfs.ErrLimit, maxEntries))
		return nil
	}
	return entries
}

// read returns an image file, or nothing if it is no regular file.
func (c *container) read(unsafePath string, limit int64) []byte {
	content, err := c.root.ReadFile(unsafePath, limit)
	c.noteLimit(err)
	return content
}

// identify returns the zero ID for a path that leads to nothing in the image.
func (c *container) identify(unsafePath string) rootfs.FileID {
	info, err := c.root.Stat(unsafePath)
	if err != nil {
		return rootfs.FileID{}
	}
	return info.ID()
}

func (c *container) sameFile(a, b string) bool {
	if a == b {
		return true
	}
	id := c.identify(a)
	return id != rootfs.FileID{} && id == c.identify(b)
}

func (c *container) noteLimit(err error) {
	if c.overLimit == nil && errors.Is(err, rootfs.ErrLimit) {
		c.overLimit = err
	}
}
