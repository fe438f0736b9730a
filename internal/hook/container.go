package hook

import (
	"errors"
	"io/fs"
	"time"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// container is the root of a container that has not started yet.
type container struct {
	// root reaches the image's own files and nothing that is mounted on them.
	root *rootfs.Root
	// withVolumes also reaches mounts. Nothing is written through it.
	withVolumes *rootfs.Root
	machine     elffile.Machine
	spec        spec
	// optional is set if the container starts without the driver rather than fail. It then has a deadline.
	optional bool
	deadline time.Time

	builtIn map[elffile.Machine][]string
	// filled holds the directories that have a link to each library of a set.
	filled map[rootfs.FileID]*librarySet
	// links has one of those for each target, and opened their directories.
	links    map[string]madeLink
	opened   []*rootfs.Root
	listings map[rootfs.FileID][]fs.DirEntry
	// These count towards the limits. overLimit is set once anything was too
	// large, since callers otherwise pass over what they cannot read.
	listed, visits, manifestReads, scannedBytes int
	overLimit                                   error

	// made has the names that were free before, which a failed install removes again.
	made    []string
	mounted bool
	// originals are the image's manifests that were changed, which it puts back.
	originals []original
	// replacements wait until nothing else can fail, as they cannot be undone.
	replacements []replacement
}

func newContainer(root *rootfs.Root, machine elffile.Machine) *container {
	c := &container{
		withVolumes: root, machine: machine, links: map[string]madeLink{},
		builtIn: map[elffile.Machine][]string{}, filled: map[rootfs.FileID]*librarySet{}, listings: map[rootfs.FileID][]fs.DirEntry{},
	}
	c.root = root.OwnMount().Recording(&c.made)
	return c
}

// twin returns a view of the same container for another goroutine.
func (c *container) twin() *container {
	other := newContainer(c.withVolumes, c.machine)
	other.spec, other.deadline = c.spec, c.deadline
	return other
}

// read returns an image file, or nothing if it is no regular file.
func (c *container) read(unsafePath string, limit int64) []byte {
	content, err := c.root.ReadFile(unsafePath, limit)
	c.noteLimit(err)
	return content
}

// readToRewrite is read for a file that is about to be replaced. It fails for one whose content would be lost.
func (c *container) readToRewrite(unsafePath string, limit int64) ([]byte, error) {
	content, err := c.root.ReadFile(unsafePath, limit)
	if c.noteLimit(err); onVolume(err) || errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	return content, c.overLimit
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
