package rootfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// InParent calls use with the directory that holds a path and the path's last
// name, so that a link at that name is changed and never followed.
func (r *Root) InParent(op, unsafePath string, use func(dir int, name string) error) error {
	parent, name := path.Split(path.Clean("/" + unsafePath))
	return r.with(parent, unix.O_PATH|unix.O_DIRECTORY, func(dir int) error {
		if err := use(dir, name); err != nil {
			return &fs.PathError{Op: op, Path: unsafePath, Err: err}
		}
		return nil
	})
}

func (r *Root) MkdirAll(unsafePath string) error {
	err := r.with(unsafePath, unix.O_PATH|unix.O_DIRECTORY, func(int) error { return nil })
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err = r.create("mkdir", unsafePath, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o755) })
	if errors.Is(err, fs.ErrExist) && r.Has(unsafePath, unix.S_IFDIR) {
		return nil
	}
	return err
}

// WriteFile puts a new file at a path, in place of any file or link there.
func (r *Root) WriteFile(unsafePath string, content []byte, mode uint32) error {
	return r.write(unsafePath, bytes.NewReader(content), mode)
}

func (r *Root) write(unsafePath string, content io.Reader, mode uint32) error {
	return r.Replace("write", unsafePath, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), name)
		_, err = io.Copy(file, content)
		if err = errors.Join(errors.Unwrap(err), file.Close()); err != nil {
			_ = unix.Unlinkat(dir, name, 0)
		}
		return err
	})
}

// WriteFileAtomic is WriteFile for files that others read meanwhile. Writers
// of one path must exclude each other, as they share a temporary name.
func (r *Root) WriteFileAtomic(unsafePath string, content io.Reader, mode uint32) error {
	temporary := unsafePath + temporarySuffix
	err := r.write(temporary, content, mode)
	if err == nil {
		err = r.InParent("rename", unsafePath, func(dir int, name string) error {
			return unix.Renameat(dir, name+temporarySuffix, dir, name)
		})
	}
	if err != nil {
		_ = r.Remove(temporary)
	}
	return err
}

// temporarySuffix ends the name of a file that WriteFileAtomic is writing.
const temporarySuffix = ".tmp"

// RemoveAtomic deletes a file of WriteFileAtomic, and what a killed writer left of one.
func (r *Root) RemoveAtomic(unsafePath string) (existed bool, failure error) {
	for _, name := range []string{unsafePath, unsafePath + temporarySuffix} {
		if _, err := r.Lstat(name); err == nil {
			existed, failure = true, errors.Join(failure, r.Remove(name))
		}
	}
	return existed, failure
}

// Symlink puts a link at a path, in place of any file or link there.
func (r *Root) Symlink(target, unsafePath string) error {
	return r.Replace("link", unsafePath, func(dir int, name string) error { return unix.Symlinkat(target, dir, name) })
}

// AddSymlink is Symlink that fails with fs.ErrExist rather than replace anything.
func (r *Root) AddSymlink(target, unsafePath string) error {
	return r.create("link", unsafePath, func(dir int, name string) error { return unix.Symlinkat(target, dir, name) })
}

// AddFile makes an empty file that only its owner can open. It fails with fs.ErrExist rather than replace anything.
func (r *Root) AddFile(unsafePath string) error {
	return r.create("create", unsafePath, func(dir int, name string) error { return unix.Mknodat(dir, name, unix.S_IFREG|0o600, 0) })
}

// Replace runs a call that creates a name, making missing parents. What is in the way
// goes only if the call succeeds, as it may not on a full disk. It fails with EBUSY on a mount point.
func (r *Root) Replace(op, unsafePath string, create func(dir int, name string) error) error {
	err := r.create(op, unsafePath, create)
	// A parent that is a dangling link gives the same error.
	if failed, ok := errors.AsType[*fs.PathError](err); !ok || failed.Path != unsafePath || !errors.Is(err, fs.ErrExist) {
		return err
	}
	return r.InParent(op, unsafePath, func(dir int, name string) error {
		temporary := ".nri-nvidia-" + strconv.FormatUint(rand.Uint64(), 36)
		if err := create(dir, temporary); err != nil {
			return err
		}
		err := unix.Renameat(dir, temporary, dir, name)
		if err != nil {
			_ = unix.Unlinkat(dir, temporary, 0)
		}
		return err
	})
}

func (r *Root) create(op, unsafePath string, create func(dir int, name string) error) error {
	err := r.InParent(op, unsafePath, create)
	if parent := path.Dir(path.Clean("/" + unsafePath)); errors.Is(err, fs.ErrNotExist) && parent != "/" {
		if err = r.MkdirAll(parent); err == nil {
			err = r.InParent(op, unsafePath, create)
		}
	}
	if err == nil && r.made != nil {
		*r.made = append(*r.made, unsafePath)
	}
	return err
}

// Remove deletes a file, a link or an empty directory. A missing one is no error.
func (r *Root) Remove(unsafePath string) error {
	err := r.InParent("remove", unsafePath, func(dir int, name string) error {
		if err := unix.Unlinkat(dir, name, 0); !errors.Is(err, unix.EISDIR) {
			return err
		}
		return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// RemoveAll deletes a path and all below it. It stops at a mount point.
func (r *Root) RemoveAll(unsafePath string, maxEntries int) error {
	err := r.Remove(unsafePath)
	if !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	entries, err := r.ReadDir(unsafePath, maxEntries)
	for _, entry := range entries {
		err = errors.Join(err, r.RemoveAll(path.Join(unsafePath, entry.Name()), maxEntries))
	}
	return errors.Join(err, r.Remove(unsafePath))
}
