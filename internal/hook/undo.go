package hook

// An install that gives up leaves the image as it was. So what cannot be undone is done last.

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
)

// replacement is a link that is to take the place of a file of a driver in the image.
type replacement struct {
	target, unsafePath string
	// library is set if a program could otherwise load the image's file, which does not fit the module.
	library bool
}

// link puts a link at one of the driver's names. It is false if the image has no room for it.
func (c *container) link(target, unsafePath string, library bool) bool {
	err := c.root.AddSymlink(target, unsafePath)
	if !errors.Is(err, fs.ErrExist) {
		return err == nil
	}
	info, err := c.root.Lstat(unsafePath)
	if err != nil || info.Is(unix.S_IFDIR) {
		// What the pod mounts there is its own affair.
		return onVolume(err)
	}
	c.replacements = append(c.replacements, replacement{target, unsafePath, library})
	return true
}

func (c *container) replaceBakedFiles() (failure error) {
	for _, r := range c.replacements {
		if err := c.root.Symlink(r.target, r.unsafePath); r.library {
			failure = cmp.Or(failure, unlessOnVolume(r.unsafePath, err))
		}
	}
	return failure
}

// checkReplaceable finds a baked library that would stay, as in a directory whose owner a user namespace lacks.
func (c *container) checkReplaceable() (failure error) {
	for _, r := range c.replacements {
		if r.library {
			failure = cmp.Or(failure, unlessOnVolume(r.unsafePath, c.root.InParent("replace", r.unsafePath, func(dir int, _ string) error {
				return unix.Faccessat(dir, ".", unix.W_OK, 0)
			})))
		}
	}
	return failure
}

// original is a small file or a link of the image's.
type original struct {
	unsafePath, target string
	content            []byte
}

// keepOriginal comes before a change to a manifest.
func (c *container) keepOriginal(unsafePath string) {
	if slices.Contains(c.made, unsafePath) {
		return
	}
	if target, err := c.root.Readlink(unsafePath); err == nil {
		c.originals = append(c.originals, original{unsafePath: unsafePath, target: target})
	} else if content, err := c.root.ReadFile(unsafePath, maxManifestSize); err == nil {
		c.originals = append(c.originals, original{unsafePath: unsafePath, content: content})
	}
}

func (c *container) removeManifest(unsafePath string) {
	c.keepOriginal(unsafePath)
	_ = c.root.Remove(unsafePath)
}

// undo takes the driver out again, with all that leads to it.
func (c *container) undo() {
	if c.mounted {
		_ = c.withVolumes.Detach(layout.ContainerDir)
	}
	// A directory comes after what it holds.
	slices.SortFunc(c.made, func(a, b string) int { return len(b) - len(a) })
	for _, unsafePath := range c.made {
		_ = c.root.Remove(unsafePath)
	}
	for _, o := range slices.Backward(c.originals) {
		if o.target != "" {
			_ = c.root.Symlink(o.target, o.unsafePath)
		} else {
			c.writeAsImage(o.unsafePath, o.content)
		}
	}
}
