// Package publish puts a discovered driver where containers can mount it.
//
// The state directory is a small tmpfs, because /run is noexec on some hosts:
//
//	format        the format version
//	lock          held while anything is changed
//	running       held, shared, by every daemon
//	bin/          the hook
//	created/      one entry for each path that we made elsewhere on the host
//	generations/  one read-only mount for each driver
//
// Each change is one atomic step or is repeated by the next run, so the process
// may be killed at any point.
package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/internal/tree"
)

const (
	format      = 1
	formatFile  = "format"
	lockFile    = "lock"
	runningFile = "running"

	maxStateEntries = 1 << 16
)

// ErrNewerFormat marks a state directory of a later release. It is left whole.
var ErrNewerFormat = errors.New("was written by a newer release")

// State is an open state directory.
type State struct {
	host *rootfs.Root
	// dir is a host path.
	dir  string
	root *rootfs.Root
	lock *os.File
}

// Open mounts the state directory if need be and locks it against other instances.
func Open(host *rootfs.Root, dir string) (*State, error) {
	made, err := mountState(host, dir)
	if err != nil {
		return nil, err
	}
	s, err := Inspect(host, dir)
	if err != nil {
		return nil, err
	}
	if err = s.acquire(); err == nil {
		err = s.repair(made)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("state directory %q: %w", dir, explainDenied(err))
	}
	return s, nil
}

// Inspect opens the state directory only to look. If there is none, the error
// is fs.ErrNotExist.
func Inspect(host *rootfs.Root, dir string) (*State, error) {
	root, err := host.Sub(dir)
	if err != nil {
		return nil, err
	}
	s := &State{host: host, dir: dir, root: root}
	if found := s.readFormat(); found > format {
		err = fmt.Errorf("state directory %q %w (format %d, and this one knows %d); run that release again, or its cleanup command", dir, ErrNewerFormat, found, format)
	} else if !isOurMount(root, "/") {
		err = fmt.Errorf("state directory %q is not mounted: %w", dir, fs.ErrNotExist)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close releases the state directory and its lock. What is published stays.
func (s *State) Close() {
	if s.lock != nil {
		s.lock.Close()
	}
	s.root.Close()
}

// Announce marks a daemon as running until the result is closed.
func (s *State) Announce() (*os.File, error) { return s.flock(runningFile, unix.O_CREAT, unix.LOCK_SH) }

// DaemonRunning reports whether any daemon has announced itself.
func (s *State) DaemonRunning() bool {
	file, err := s.flock(runningFile, 0, unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		file.Close()
	}
	return errors.Is(err, unix.EWOULDBLOCK)
}

// acquire takes the lock, having cleared whatever has a name of ours and the wrong type.
func (s *State) acquire() (err error) {
	for name, fileType := range map[string]uint16{
		formatFile: unix.S_IFREG, lockFile: unix.S_IFREG, runningFile: unix.S_IFREG, hookFile: unix.S_IFREG, cdiHookFile: unix.S_IFLNK,
		path.Dir(hookFile): unix.S_IFDIR, createdDir: unix.S_IFDIR, tree.Generations: unix.S_IFDIR,
	} {
		if info, err := s.root.Lstat(name); err == nil && !info.Is(fileType) {
			if err := s.root.RemoveAll(name, maxStateEntries); err != nil {
				return err
			}
		}
	}
	s.lock, err = s.flock(lockFile, unix.O_CREAT, unix.LOCK_EX)
	return err
}

// flock uses files that only root can open, so that no other user can hold us up.
func (s *State) flock(name string, flags, how int) (*os.File, error) {
	fd, err := unix.Openat(s.root.FD(), name, flags|unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", name, err)
	}
	file := os.NewFile(uintptr(fd), name)
	if err := unix.Flock(fd, how); err != nil {
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", name, err)
	}
	return file, nil
}

// readFormat returns 0 for a missing or damaged format file.
func (s *State) readFormat() int {
	content, _ := s.root.ReadFile(formatFile, 64)
	found, _ := strconv.Atoi(strings.TrimSpace(string(content)))
	return found
}

// repair completes a new or damaged directory. Generations are checked when adopted.
func (s *State) repair(madeDirs []string) error {
	for _, dir := range madeDirs {
		if err := s.remember(dir, ""); err != nil {
			return err
		}
	}
	if s.readFormat() == format {
		return nil
	}
	return s.root.WriteFileAtomic(formatFile, fmt.Appendln(nil, format), 0o644)
}

// mountState returns the directories that it had to make.
func mountState(host *rootfs.Root, dir string) (made []string, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot set up state directory %q: %w", dir, explainDenied(err))
		}
	}()
	if isOurMount(host, dir) {
		return nil, nil
	}
	made = missingDirs(host, dir)
	if err := host.MkdirAll(dir); err != nil {
		return nil, err
	}
	// Of two instances that start together, one mounts and the other finds it done.
	return made, host.WithHandle(dir, func(fd int) error {
		beneath, err := os.Open(rootfs.ProcPath(fd))
		if err != nil {
			return err
		}
		defer beneath.Close()
		if err := unix.Flock(int(beneath.Fd()), unix.LOCK_EX); err != nil || isOurMount(host, dir) {
			return err
		}
		if _, err := Inspect(host, dir); errors.Is(err, ErrNewerFormat) {
			return err
		}
		if names, _ := beneath.Readdirnames(1); len(names) > 0 {
			return fmt.Errorf("it holds files that are not ours, such as %q; give --state-dir an empty directory", names[0])
		}
		tmpfs, err := newTmpfs()
		if err != nil {
			return err
		}
		defer tmpfs.Close()
		return attach(tmpfs.FD(), host, dir)
	})
}

func explainDenied(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; run as root, and in a pod run privileged", err)
	case errors.Is(err, unix.EROFS):
		return fmt.Errorf("%w; use a directory under /run, and in a pod mount the host's /run writable under --host-root", err)
	}
	return err
}
