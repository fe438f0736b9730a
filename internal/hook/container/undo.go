package container

// An install that gives up leaves the image as it was. So each change is recorded, and those that cannot be undone come last.

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// journal records the changes to the image.
type journal struct {
	mounted bool
	// created has the names that did not exist before.
	created []string
	backups []backup
	// replacements wait for Commit, as they cannot be undone.
	replacements []replacement
}

// backup is a small file or a link as the image had it.
type backup struct {
	unsafePath, target string
	content            []byte
}

// replacement is a link that is to replace a file of a driver that the image ships.
type replacement struct {
	target, unsafePath string
	// library is set if a program could otherwise load the image's file, which does not match the kernel module.
	library bool
}

// Fork returns a view of the container for another goroutine, with its own journal and limits.
func (c *Container) Fork() *Container {
	fork := New(c.WithVolumes, c.Machine, c.Spec)
	fork.Deadline = c.Deadline
	return fork
}

// Join takes over the journal of a fork whose goroutine has ended.
func (c *Container) Join(fork *Container) {
	c.created = append(c.created, fork.created...)
	c.backups = append(c.backups, fork.backups...)
	c.replacements = append(c.replacements, fork.replacements...)
}

// RecordCreated is for a name that was not created through Image, which records its own.
func (c *Container) RecordCreated(unsafePath string) { c.created = append(c.created, unsafePath) }

// HasCreated reports whether this container, or a fork that has joined it, made a name.
func (c *Container) HasCreated(unsafePath string) bool { return slices.Contains(c.created, unsafePath) }

// Link makes a link, or leaves it to Commit if a file is in the way. It is false if the image has no room for it.
func (c *Container) Link(target, unsafePath string, library bool) bool {
	err := c.Image.AddSymlink(target, unsafePath)
	if !errors.Is(err, fs.ErrExist) {
		return err == nil
	}
	info, err := c.Image.Lstat(unsafePath)
	if err != nil || info.Is(unix.S_IFDIR) {
		// A file that the pod mounts there stays.
		return IsOnVolume(err)
	}
	c.replacements = append(c.replacements, replacement{target, unsafePath, library})
	return true
}

// LinkUnless is Link for what is no library. It leaves a file in the way that the container has there on purpose.
func (c *Container) LinkUnless(target, unsafePath string, onPurpose func() bool) {
	if errors.Is(c.Image.AddSymlink(target, unsafePath), fs.ErrExist) && !onPurpose() {
		c.Link(target, unsafePath, false)
	}
}

// CheckCommit finds a library that Commit could not replace, as in a directory whose owner a user namespace lacks.
func (c *Container) CheckCommit() (failure error) {
	writable := func(dir int, _ string) error { return unix.Faccessat(dir, ".", unix.W_OK, 0) }
	for _, r := range c.replacements {
		if r.library {
			failure = cmp.Or(failure, IgnoreOnVolume(r.unsafePath, c.Image.InParent("replace", r.unsafePath, writable)))
		}
	}
	return failure
}

// Commit replaces the files that were in Link's way. It fails only if a library stays.
func (c *Container) Commit() (failure error) {
	for _, r := range c.replacements {
		err := c.Image.Symlink(r.target, r.unsafePath)
		if r.library {
			failure = cmp.Or(failure, IgnoreOnVolume(r.unsafePath, err))
		}
	}
	return failure
}

func (c *Container) backUp(unsafePath string) {
	if c.HasCreated(unsafePath) {
		return
	}
	if target, err := c.Image.Readlink(unsafePath); err == nil {
		c.backups = append(c.backups, backup{unsafePath: unsafePath, target: target})
	} else if content, err := c.Image.ReadFile(unsafePath, MaxManifestSize); err == nil {
		c.backups = append(c.backups, backup{unsafePath: unsafePath, content: content})
	}
}

// Remove deletes a small file or a link so that Undo can restore it.
func (c *Container) Remove(unsafePath string) {
	c.backUp(unsafePath)
	_ = c.Image.Remove(unsafePath)
}

// WriteEditable writes a file that the image's programs can change like one of their own. It inherits
// the owner and write permissions of the file that it replaces, or else of its directory. Undo reverts it.
func (c *Container) WriteEditable(unsafePath string, content []byte) {
	c.backUp(unsafePath)
	created, template := []string{unsafePath}, unsafePath
	info, err := c.Image.Stat(template)
	for ; errors.Is(err, fs.ErrNotExist) || (IsOnVolume(err) && template == unsafePath); info, err = c.Image.Stat(template) {
		if template != unsafePath {
			created = append(created, template)
		}
		template = path.Dir(template)
	}
	if err := c.Image.WriteFile(unsafePath, content, 0o644); err != nil || info == nil {
		return
	}
	shared := uint32(info.Mode) & 0o022
	if info.Mode&unix.S_ISVTX != 0 || (info.Uid == 0 && info.Gid == 0 && shared == 0) {
		return
	}
	for i, file := range created {
		mode := shared | []uint32{0o644, 0o755}[min(i, 1)]
		// This fails for an owner that a user namespace lacks, and then root's file will do.
		_ = c.Image.WithHandle(file, func(fd int) error {
			return errors.Join(unix.Fchownat(fd, "", int(info.Uid), int(info.Gid), unix.AT_EMPTY_PATH), unix.Chmod(rootfs.ProcPath(fd), mode))
		})
	}
}

// Undo unmounts the driver and restores the image.
func (c *Container) Undo() {
	if c.mounted {
		_ = c.WithVolumes.Detach(layout.ContainerDir)
	}
	// Longest first, so that a directory is empty by its turn.
	slices.SortFunc(c.created, func(a, b string) int { return len(b) - len(a) })
	for _, unsafePath := range c.created {
		_ = c.Image.Remove(unsafePath)
	}
	for _, b := range slices.Backward(c.backups) {
		if b.target != "" {
			_ = c.Image.Symlink(b.target, b.unsafePath)
		} else {
			c.WriteEditable(b.unsafePath, b.content)
		}
	}
}
