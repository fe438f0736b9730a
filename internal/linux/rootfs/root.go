// Package rootfs reads and writes under a directory as if it were /.
//
// The kernel resolves every path (openat2 with RESOLVE_IN_ROOT), so neither
// ".." nor an absolute link leaves the root. os.Root would refuse the absolute
// links that hosts and images are full of.
package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/problem"
)

var (
	// ErrLimit marks input that is past a stated limit of size or nesting.
	ErrLimit = errors.New("over the limit")
	// ErrNotRegular marks a pipe, device, socket or directory where a file belongs.
	ErrNotRegular = errors.New("not a regular file")
)

// Root is an open directory that confines every path given to its methods.
type Root struct {
	fd      int
	resolve uint64
	made    *[]string
}

func Open(dir string) (*Root, error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	root := FromFD(fd)
	if _, err := root.Stat("/"); err != nil {
		root.Close()
		return nil, fmt.Errorf("%s: %w; Linux 5.12 or later is needed, with openat2 allowed", dir, err)
	}
	return root, nil
}

// OpenHost opens the directory that --host-root names.
func OpenHost(dir string) (*Root, error) {
	root, err := Open(dir)
	return root, problem.Wrap(err, "set --host-root to where the host's / is mounted")
}

// FromFD takes over an open directory.
func FromFD(fd int) *Root {
	return &Root{fd: fd, resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
}

// Sub opens a directory of r as a root of its own.
func (r *Root) Sub(unsafePath string) (*Root, error) {
	fd, err := r.open(unsafePath, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return &Root{fd: fd, resolve: r.resolve}, nil
}

// OwnMount returns a view of r in which a path that enters another mount fails
// with EXDEV. The view lives as long as r and is not closed itself.
func (r *Root) OwnMount() *Root {
	return &Root{fd: r.fd, resolve: r.resolve | unix.RESOLVE_NO_XDEV}
}

// Recording returns a view of r that appends to made each name that it creates where
// there was none. Like OwnMount's, it is not closed itself.
func (r *Root) Recording(made *[]string) *Root {
	return &Root{fd: r.fd, resolve: r.resolve, made: made}
}

// FD returns the root's descriptor, for system calls that take a directory.
func (r *Root) FD() int { return r.fd }

func (r *Root) Close() { _ = unix.Close(r.fd) }

// WithHandle calls use with an O_PATH descriptor for the path.
func (r *Root) WithHandle(unsafePath string, use func(fd int) error) error {
	return r.with(unsafePath, unix.O_PATH, use)
}

// RealPath returns the path, free of links, by which this process reaches a
// file of the root. It is for calls that cannot take a descriptor.
func (r *Root) RealPath(unsafePath string) (resolved string, err error) {
	err = r.WithHandle(unsafePath, func(fd int) error {
		resolved, err = os.Readlink(ProcPath(fd))
		return err
	})
	// A mount keeps a deleted file reachable, and the kernel still marks its name.
	return strings.TrimSuffix(resolved, " (deleted)"), err
}

// ProcPath names an open descriptor.
func ProcPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (r *Root) with(unsafePath string, flags int, use func(fd int) error) error {
	fd, err := r.open(unsafePath, flags)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(fd)
}

func (r *Root) open(unsafePath string, flags int) (int, error) {
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: r.resolve}
	for attempt := 0; ; attempt++ {
		fd, err := unix.Openat2(r.fd, unsafePath, &how)
		if err == nil {
			return fd, nil
		}
		// The kernel gives up on ".." when any mount or rename on the machine races with it.
		if retry := errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR); !retry || attempt == 256 {
			return -1, &fs.PathError{Op: "open", Path: unsafePath, Err: err}
		}
	}
}

const TransientFix = "if this lasts, check the node's memory, its limit of open files and the kernel log"

var transient = []error{
	unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.ENOBUFS, unix.EAGAIN, unix.EINTR, unix.EIO, unix.ETIMEDOUT,
}

// IsTransient reports whether an error says only that we could not look, and nothing of what is there.
func IsTransient(err error) bool {
	return slices.ContainsFunc(transient, func(known error) bool { return errors.Is(err, known) })
}
