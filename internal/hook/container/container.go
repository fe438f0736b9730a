// Package container gives confined, bounded and reversible access to the root of a container that has not started yet.
package container

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// Container is for one goroutine; see Fork.
type Container struct {
	// Image reaches the image's own files and nothing that is mounted on them.
	Image *rootfs.Root
	// WithVolumes also reaches mounts. Nothing is written through it.
	WithVolumes *rootfs.Root
	Machine     elffile.Machine
	Spec        Spec
	// State is set by Open. It may have to wait for the runtime.
	State func() (State, error)
	// Deadline is set only if the driver is optional: the container starts without it rather than fail.
	Deadline time.Time
	// OverLimit is the first limit that was passed. It is kept here because callers skip what they cannot read.
	OverLimit error

	listings       map[rootfs.FileID][]fs.DirEntry
	listed, visits int
	// listedOnVolumes is apart, as a crowded volume is passed over and fails nothing.
	listedOnVolumes int
	// dirs saves looking up a directory of the image again. None is ever moved.
	dirs map[string]*rootfs.Info
	journal
}

// New returns the container whose root is open.
func New(root *rootfs.Root, machine elffile.Machine, spec Spec) *Container {
	c := &Container{WithVolumes: root, Machine: machine, Spec: spec, listings: map[rootfs.FileID][]fs.DirEntry{}, dirs: map[string]*rootfs.Info{}}
	c.Image = root.OwnMount().Recording(&c.created)
	return c
}

// Read returns an image file, or nothing if it is no regular file.
func (c *Container) Read(unsafePath string, limit int64) []byte {
	content, err := c.Image.ReadFile(unsafePath, limit)
	c.RecordLimit(err)
	return content
}

// ReadToRewrite is Read for a file that is about to be replaced. It fails for one whose content would be lost.
func (c *Container) ReadToRewrite(unsafePath string, limit int64) ([]byte, error) {
	content, err := c.Image.ReadFile(unsafePath, limit)
	c.RecordLimit(err)
	if IsOnVolume(err) || errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	return content, c.OverLimit
}

func (c *Container) stat(root *rootfs.Root, unsafePath string) (*rootfs.Info, error) {
	if info := c.dirs[unsafePath]; info != nil {
		return info, nil
	}
	info, err := root.Stat(unsafePath)
	if err == nil && root == c.Image && info.Is(unix.S_IFDIR) && len(c.dirs) < maxKnownDirs {
		c.dirs[unsafePath] = info
	}
	return info, err
}

// Locate finds a file in the image or on a volume, and the root that reaches it. The Info is nil if there is none.
func (c *Container) Locate(unsafePath string) (*rootfs.Root, *rootfs.Info) {
	info, err := c.stat(c.Image, unsafePath)
	if !IsOnVolume(err) {
		return c.Image, info
	}
	info, _ = c.WithVolumes.Stat(unsafePath)
	return c.WithVolumes, info
}

// IsSafeToRead is false of the kernel's files, whose reading can block or have effects. Those take up no blocks.
func (c *Container) IsSafeToRead(root *rootfs.Root, info *rootfs.Info) bool {
	return root == c.Image || info.Blocks > 0
}

// FileID returns the zero ID for a path that leads to nothing in the image.
func (c *Container) FileID(unsafePath string) rootfs.FileID {
	info, err := c.stat(c.Image, unsafePath)
	if err != nil {
		return rootfs.FileID{}
	}
	return info.ID()
}

// SameFile reports whether two paths are equal or lead to one file of the image.
func (c *Container) SameFile(a, b string) bool {
	if a == b {
		return true
	}
	id := c.FileID(a)
	return id != rootfs.FileID{} && id == c.FileID(b)
}

// HasFile reports whether a path leads to a regular file of the image.
func (c *Container) HasFile(unsafePath string) bool { return c.Image.Has(unsafePath, unix.S_IFREG) }

// HasDir reports whether a path leads to a directory of the image.
func (c *Container) HasDir(unsafePath string) bool { return c.Image.Has(unsafePath, unix.S_IFDIR) }

// CanOverwrite reports whether writing a path would lose nothing: it leads to no file that has content.
func (c *Container) CanOverwrite(unsafePath string) bool {
	info, err := c.Image.Stat(unsafePath)
	return !IsOnVolume(err) && (err != nil || !info.Is(unix.S_IFREG) || info.Size == 0)
}

// IsAbsent reports whether a path is unused. A dangling link or a volume counts as a use.
func IsAbsent(root *rootfs.Root, unsafePath string) bool {
	_, err := root.Lstat(unsafePath)
	return errors.Is(err, fs.ErrNotExist)
}

// IsOnVolume reports whether a call on Image failed because the path leads into a mount.
func IsOnVolume(err error) bool { return errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EBUSY) }

// IsBadPath reports whether a call failed because of what the image has at the path, or on the way to it.
func IsBadPath(err error) bool {
	return errors.Is(err, unix.EISDIR) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) ||
		errors.Is(err, unix.EEXIST) || errors.Is(err, unix.ENAMETOOLONG)
}

// ExplainWrite adds the cause and the fix to the error of a write, if there is one.
func ExplainWrite(unsafePath string, err error) error {
	// The image chooses the path, so it must not be printed unquoted.
	cause := err
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		cause = pathError.Err
	}
	switch {
	case err == nil:
		return nil
	case IsOnVolume(err):
		return fmt.Errorf("cannot write %q: it lies on a volume, and only the container's own root is changed; mount that volume elsewhere", unsafePath)
	case IsBadPath(err):
		return fmt.Errorf("cannot write %q: %w; in the image, make it a plain file in a plain directory, or remove it", unsafePath, cause)
	}
	return fmt.Errorf("cannot write %q: %w; the container's root must be writable and have room while it is created", unsafePath, cause)
}

// IgnoreOnVolume is ExplainWrite, but accepts that the pod has mounted something at the path.
func IgnoreOnVolume(unsafePath string, err error) error {
	if IsOnVolume(err) {
		return nil
	}
	return ExplainWrite(unsafePath, err)
}

// Chmod changes a mode through a handle, as chmod(2) on the path could follow a link out of the root.
func Chmod(root *rootfs.Root, unsafePath string, mode uint32) error {
	return root.WithHandle(unsafePath, func(fd int) error { return unix.Chmod(rootfs.ProcPath(fd), mode) })
}
