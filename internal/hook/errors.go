package hook

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// required explains why a write that the driver depends on failed.
func required(unsafePath string, err error) error {
	switch {
	case err == nil:
		return nil
	case onVolume(err):
		return fmt.Errorf("cannot write %q: it lies on a volume, and only the container's own root is changed; mount that volume elsewhere", unsafePath)
	case oddImage(err):
		return fmt.Errorf("cannot write %q: %w; in the image, make it a plain file in a plain directory, or remove it", unsafePath, cause(err))
	}
	return fmt.Errorf("cannot write %q: %w; the container's root must be writable and have room while it is created", unsafePath, cause(err))
}

// unlessOnVolume is required, except that a place the pod has mounted is its own affair.
func unlessOnVolume(unsafePath string, err error) error {
	if onVolume(err) {
		return nil
	}
	return required(unsafePath, err)
}

func onVolume(err error) bool { return errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EBUSY) }

func oddImage(err error) bool {
	return errors.Is(err, unix.EISDIR) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) ||
		errors.Is(err, unix.EEXIST) || errors.Is(err, unix.ENAMETOOLONG)
}

// cause drops the unquoted path from an error.
func cause(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	return err
}
