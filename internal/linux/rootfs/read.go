package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const statMask = unix.STATX_BASIC_STATS | unix.STATX_MNT_ID

type Info struct{ unix.Statx_t }

// Is reports whether the file has the given type, such as unix.S_IFREG.
func (i *Info) Is(fileType uint16) bool { return i.Mode&unix.S_IFMT == fileType }

// IsMountRoot reports whether the file is the top of a mount.
func (i *Info) IsMountRoot() bool { return i.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }

// ID tells the file from every other one that exists.
func (i *Info) ID() FileID { return FileID{unix.Mkdev(i.Dev_major, i.Dev_minor), i.Ino} }

// Changed returns when the file or its metadata last changed.
func (i *Info) Changed() time.Time { return time.Unix(i.Ctime.Sec, int64(i.Ctime.Nsec)) }

// FileID is a device and an inode number.
type FileID struct{ Device, Inode uint64 }

func (r *Root) Stat(unsafePath string) (*Info, error) { return r.stat(unsafePath, 0) }

// Lstat is Stat, but describes a final link itself.
func (r *Root) Lstat(unsafePath string) (*Info, error) { return r.stat(unsafePath, unix.O_NOFOLLOW) }

// Has reports whether a path leads to a file of the given type.
func (r *Root) Has(unsafePath string, fileType uint16) bool {
	info, err := r.Stat(unsafePath)
	return err == nil && info.Is(fileType)
}

// StatKernelFile is Stat in one call, for a fixed path of procfs. That has no link which could lead out of the root.
func (r *Root) StatKernelFile(path string, info *Info) error {
	return unix.Statx(r.fd, strings.TrimPrefix(path, "/"), unix.AT_SYMLINK_NOFOLLOW, statMask, &info.Statx_t)
}

func (r *Root) stat(unsafePath string, flags int) (*Info, error) {
	var info Info
	err := r.with(unsafePath, unix.O_PATH|flags, func(fd int) error {
		return unix.Statx(fd, "", unix.AT_EMPTY_PATH, statMask, &info.Statx_t)
	})
	if err != nil {
		return nil, err
	}
	return &info, nil
}

func (r *Root) Readlink(unsafePath string) (target string, err error) {
	err = r.with(unsafePath, unix.O_PATH|unix.O_NOFOLLOW, func(fd int) error {
		var buffer [unix.PathMax]byte
		n, err := unix.Readlinkat(fd, "", buffer[:])
		target = string(buffer[:max(n, 0)])
		return err
	})
	return target, err
}

// OpenRegular opens a regular file for reading and returns its size.
func (r *Root) OpenRegular(unsafePath string) (file *os.File, size int64, err error) {
	// Opening a pipe blocks, and opening a device has effects. So look first, and
	// then open that very file, as the path may lead elsewhere by then.
	err = r.WithHandle(unsafePath, func(handle int) error {
		var stat unix.Stat_t
		err := unix.Fstat(handle, &stat)
		if err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
			err = ErrNotRegular
		}
		var fd int
		if err == nil {
			fd, err = unix.Open(ProcPath(handle), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		}
		if err != nil {
			return &fs.PathError{Op: "open", Path: unsafePath, Err: err}
		}
		file, size = os.NewFile(uintptr(fd), unsafePath), stat.Size
		return nil
	})
	return file, size, err
}

// ReadFile reads a regular file of at most limit bytes.
func (r *Root) ReadFile(unsafePath string, limit int64) ([]byte, error) {
	file, size, err := r.OpenRegular(unsafePath)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var content bytes.Buffer
	// The size is only a claim: sysfs gives a page for every file, and procfs zero.
	if size <= max(limit, int64(os.Getpagesize())) {
		content.Grow(int(size) + bytes.MinRead)
		if size, err = content.ReadFrom(io.LimitReader(file, limit+1)); err != nil {
			return nil, err
		}
	}
	if size > limit {
		return nil, fmt.Errorf("%q is %w of %d bytes", unsafePath, ErrLimit, limit)
	}
	return content.Bytes(), nil
}

// ReadDir lists a directory of at most limit entries, sorted by name.
func (r *Root) ReadDir(unsafePath string, limit int) ([]fs.DirEntry, error) {
	entries, err := r.ReadDirUnsorted(unsafePath, limit)
	slices.SortFunc(entries, ByName)
	return entries, err
}

func ByName(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) }

// ReadDirUnsorted is ReadDir for callers that keep few of many entries.
func (r *Root) ReadDirUnsorted(unsafePath string, limit int) ([]fs.DirEntry, error) {
	fd, err := r.open(unsafePath, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), ProcPath(fd))
	defer dir.Close()
	entries, err := dir.ReadDir(limit + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("list %q: %w", unsafePath, err)
	}
	if len(entries) > limit {
		return nil, fmt.Errorf("directory %q is %w of %d entries", unsafePath, ErrLimit, limit)
	}
	return entries, nil
}

// Glob expands the wildcards of an absolute pattern as a shell does, listing
// directories through list. Parts with no wildcard are not checked to exist.
func Glob(pattern string, list func(dir string) []fs.DirEntry) []string {
	wildcard := strings.IndexAny(pattern, "*?[")
	if wildcard < 0 {
		return []string{pattern}
	}
	dir := pattern[:strings.LastIndexByte(pattern[:wildcard], '/')+1]
	matches := []string{dir}
	for part := range strings.SplitSeq(pattern[len(dir):], "/") {
		var next []string
		for _, parent := range matches {
			if !strings.ContainsAny(part, "*?[") {
				next = append(next, path.Join(parent, part))
				continue
			}
			for _, entry := range list(parent) {
				hidden := strings.HasPrefix(entry.Name(), ".") && !strings.HasPrefix(part, ".")
				if ok, _ := path.Match(part, entry.Name()); ok && !hidden {
					next = append(next, path.Join(parent, entry.Name()))
				}
			}
		}
		matches = next
	}
	slices.Sort(matches)
	return matches
}
