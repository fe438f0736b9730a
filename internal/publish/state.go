// Package publish puts a discovered driver where containers can mount it. It reads
// and changes the host as it is told; package plan decides.
//
// The state directory is a small tmpfs, because /run is noexec on some hosts:
//
//	format        the format version
//	lock          held while anything is changed
//	running       held, shared, by every daemon
//	nvml.json     NVML's latest answer
//	nvml.lock     held while NVML runs
//	setback.json  failures of the runtime to take us in, while they last
//	restarted/    one entry for each container that was restarted
//	daemons/      the sockets of package status
//	sockets/      those of the driver's daemons; see package relay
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
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/linux/selinux"
	"nri-nvidia-driver/internal/problem"
)

const (
	format      = 1
	formatFile  = "format"
	lockFile    = "lock"
	runningFile = "running"

	maxStateEntries = 1 << 16
	maxOpenAttempts = 3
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
	// label is empty unless SELinux has one for what we make.
	label selinux.Label
}

// Open mounts the state directory if need be and locks it against other instances.
func Open(host *rootfs.Root, dir string) (s *State, err error) {
	for range maxOpenAttempts {
		// A cleanup may take the directory away at any point before we have the lock.
		if s, err = open(host, dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return s, err
}

func open(host *rootfs.Root, dir string) (*State, error) {
	made, err := mountState(host, dir)
	if err != nil {
		return nil, fmt.Errorf("cannot set up state directory %q: %w", dir, explainDenied(err))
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
	s.labelAll()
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
	ours, err := isOurMount(root, "/")
	if found := s.readFormat(); found > format {
		err = problem.Wrap(
			fmt.Errorf("state directory %q %w (format %d, and this one knows %d)", dir, ErrNewerFormat, found, format),
			"run that release again, or its cleanup command")
	} else if err == nil && !ours {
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

// acquire takes the lock, having cleared whatever has a name of ours and the wrong type.
// If the directory was unmounted while we waited, the error is fs.ErrNotExist.
func (s *State) acquire() (err error) {
	for name, fileType := range map[string]uint16{
		formatFile: unix.S_IFREG, lockFile: unix.S_IFREG, runningFile: unix.S_IFREG,
		answerFile: unix.S_IFREG, nvmlLockFile: unix.S_IFREG, hookFile: unix.S_IFREG, ownHookFile: unix.S_IFREG, cdiHookFile: unix.S_IFLNK,
		setbackFile: unix.S_IFREG, restartedDir: unix.S_IFDIR,
		hookDir: unix.S_IFDIR, createdDir: unix.S_IFDIR, layout.Generations: unix.S_IFDIR,
	} {
		if info, err := s.root.Lstat(name); err == nil && !info.Is(fileType) {
			if err := s.root.RemoveAll(name, maxStateEntries); err != nil {
				return err
			}
		}
	}
	if s.lock, err = s.flock(lockFile, unix.O_CREAT, unix.LOCK_EX); err != nil {
		return err
	}
	locked, err := s.root.Stat("/")
	if err != nil {
		return err
	}
	mounted, err := s.host.Stat(s.dir)
	if err == nil && mounted.ID() != locked.ID() {
		err = fmt.Errorf("it was unmounted meanwhile: %w", fs.ErrNotExist)
	}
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
	if !s.root.Has(nvmlLockFile, unix.S_IFREG) {
		lock, err := s.flock(nvmlLockFile, unix.O_CREAT, unix.LOCK_UN)
		if err != nil {
			return err
		}
		lock.Close()
	}
	if s.readFormat() == format {
		return nil
	}
	return s.root.WriteFileAtomic(formatFile, fmt.Appendln(nil, format), 0o644)
}

// mountState returns the directories that it had to make.
func mountState(host *rootfs.Root, dir string) (made []string, err error) {
	if ours, err := isOurMount(host, dir); err != nil || ours {
		return nil, err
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
		if err := unix.Flock(int(beneath.Fd()), unix.LOCK_EX); err != nil {
			return err
		}
		if ours, err := isOurMount(host, dir); err != nil || ours {
			return err
		}
		if _, err := Inspect(host, dir); errors.Is(err, ErrNewerFormat) {
			return err
		}
		if names, _ := beneath.Readdirnames(1); len(names) > 0 {
			return &problem.Error{
				Cause: fmt.Sprintf("it holds files that are not ours, such as %q", names[0]),
				Fix:   "give --state-dir an empty directory",
			}
		}
		tmpfs, err := newTmpfs()
		if err != nil {
			return err
		}
		defer tmpfs.Close()
		return host.Attach(tmpfs.FD(), dir)
	})
}

func explainDenied(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return problem.Wrap(err, "run as root, and in a pod run privileged")
	case errors.Is(err, unix.EROFS):
		return problem.Wrap(err,
			"use a directory under /run, and in a pod mount the host's /run writable under --host-root")
	}
	return err
}
