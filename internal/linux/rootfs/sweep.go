package rootfs

import (
	"io/fs"
	"path"

	"golang.org/x/sys/unix"
)

// Sweep looks at many files in few directories. It opens each directory once, so a
// file costs one system call where Root's methods take three. It does not follow a
// directory that is replaced meanwhile, so use it for one pass and close it.
type Sweep struct {
	root *Root
	dirs map[string]openedDir
}

type openedDir struct {
	fd  int
	err error
}

// Sweep begins a pass.
func (r *Root) Sweep() *Sweep { return &Sweep{root: r, dirs: map[string]openedDir{}} }

// Close ends the pass.
func (s *Sweep) Close() {
	for _, dir := range s.dirs {
		if dir.err == nil {
			_ = unix.Close(dir.fd)
		}
	}
}

// Stat is Root.Stat.
func (s *Sweep) Stat(unsafePath string) (*Info, error) {
	info, err := s.Lstat(unsafePath)
	if err == nil && info.Is(unix.S_IFLNK) {
		return s.root.Stat(unsafePath)
	}
	return info, err
}

// Lstat is Root.Lstat.
func (s *Sweep) Lstat(unsafePath string) (*Info, error) {
	dir, name, plain := s.split(unsafePath)
	if !plain {
		return s.root.Lstat(unsafePath)
	}
	var info Info
	err := dir.err
	if err == nil {
		err = unix.Statx(dir.fd, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, statMask, &info.Statx_t)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "stat", Path: unsafePath, Err: err}
	}
	return &info, nil
}

// LinksTo reports whether a path is a link with just this target.
func (s *Sweep) LinksTo(unsafePath, target string) (bool, error) {
	dir, name, plain := s.split(unsafePath)
	if !plain || dir.err != nil {
		return false, dir.err
	}
	buffer := make([]byte, len(target)+1)
	size, err := unix.Readlinkat(dir.fd, name, buffer)
	if err != nil {
		return false, &fs.PathError{Op: "readlink", Path: unsafePath, Err: err}
	}
	return string(buffer[:size]) == target, nil
}

// split opens a path's directory if its last name is plain, and so cannot lead out of the root.
func (s *Sweep) split(unsafePath string) (dir openedDir, name string, plain bool) {
	parent, name := path.Split(unsafePath)
	if parent == "" || name == "" || name == ".." || s.root.resolve&unix.RESOLVE_NO_XDEV != 0 {
		return dir, name, false
	}
	dir, known := s.dirs[parent]
	if !known {
		dir.fd, dir.err = s.root.open(parent, unix.O_PATH|unix.O_DIRECTORY)
		s.dirs[parent] = dir
	}
	return dir, name, true
}
