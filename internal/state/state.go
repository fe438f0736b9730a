// Package state is the state directory: its mount, its locks and the name of each file in it.
//
// It is a small tmpfs, because /run is noexec on some hosts. Each change is one atomic
// step or is repeated by the next run, so the process may be killed at any point.
package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/linux/selinux"
	"nri-nvidia-driver/internal/problem"
)

// The names in the directory. Package relay adds "sockets", and package hookcall "calls", which the hook reads too.
const (
	formatFile = "format"
	// changeLock is held while anything is changed, and daemonLock by every daemon. Each Office has a lock too.
	changeLock, daemonLock = "lock", "daemons.lock"
	// nvmlLock is held while NVML runs.
	nvmlLock = "nvml.lock"
	// restartedDir has an entry for each container that we killed, and createdDir for each path that we made elsewhere.
	restartedDir, createdDir = "restarted", "created"

	// AnswerFile has NVML's latest answer.
	AnswerFile = "nvml.json"
	// ModulesFile has the kernel modules that have been seen or tried.
	ModulesFile = "modules.json"
	// HealthFile has the fatal errors that GPUs have not recovered from.
	HealthFile = "health.json"
	// BackoffFile counts the failed NRI Synchronize calls, while they last.
	BackoffFile = "setback.json"
	// StatusDir has a socket for each daemon, which doctor asks.
	StatusDir = "daemons"
	// InventoryDir has one for each too, which the status command asks.
	InventoryDir = "inventory"
	// HandoverDir has one for each daemon that could take over as the device plugin.
	HandoverDir = "handover"
	HookDir     = "bin"
	// GenerationsDir has a read-only mount for each published driver.
	GenerationsDir = "generations"
)

const (
	format = 1
	// MaxEntries bounds each directory in it.
	MaxEntries      = 1 << 16
	maxOpenAttempts = 3
)

// ErrNewerFormat marks a state directory of a later release. It is left whole.
var ErrNewerFormat = errors.New("was written by a newer release")

// Dir is where a state directory is, or will be.
type Dir struct {
	Host *rootfs.Root
	Path string
}

// Join returns the host path of a name in it.
func (d Dir) Join(name string) string { return path.Join(d.Path, name) }

// State is an open state directory.
type State struct {
	Dir
	Root *rootfs.Root
	// Label is empty unless SELinux has one for what we make.
	Label selinux.Label
	lock  *os.File
}

// Open mounts the state directory if need be and locks it against other processes.
func (d Dir) Open() (s *State, err error) {
	for range maxOpenAttempts {
		// A cleanup may take the directory away at any point before we have the lock.
		if s, err = d.open(); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return s, err
}

func (d Dir) open() (*State, error) {
	made, err := d.mountTmpfs()
	if err != nil {
		return nil, fmt.Errorf("cannot set up state directory %q: %w", d.Path, ExplainDenied(err))
	}
	s, err := d.Inspect()
	if err != nil {
		return nil, err
	}
	if err = s.Lock(); err == nil {
		s.label()
		err = s.repair(made)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("state directory %q: %w", d.Path, ExplainDenied(err))
	}
	return s, nil
}

// Inspect opens the state directory only to look. If there is none, the error
// is fs.ErrNotExist.
func (d Dir) Inspect() (*State, error) {
	root, err := d.Host.Sub(d.Path)
	if err != nil {
		return nil, err
	}
	s := &State{Dir: d, Root: root}
	ours, err := IsOurMount(root, "/")
	if found := s.readFormat(); found > format {
		err = problem.Wrap(
			fmt.Errorf("state directory %q %w (format %d, and this one knows %d)", d.Path, ErrNewerFormat, found, format),
			"run that release again, or its cleanup command")
	} else if err == nil && !ours {
		err = fmt.Errorf("state directory %q is not mounted: %w", d.Path, fs.ErrNotExist)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close releases the state directory and its lock. What is published stays.
func (s *State) Close() {
	s.lock.Close()
	s.Root.Close()
}

// Lock takes the lock, having cleared whatever has a name of ours and the wrong type.
// If the directory was unmounted while we waited, the error is fs.ErrNotExist.
func (s *State) Lock() (err error) {
	for name, fileType := range map[string]uint16{
		formatFile: unix.S_IFREG, changeLock: unix.S_IFREG, daemonLock: unix.S_IFREG, string(Writer): unix.S_IFREG, nvmlLock: unix.S_IFREG,
		string(Allocator): unix.S_IFREG, AnswerFile: unix.S_IFREG, ModulesFile: unix.S_IFREG, BackoffFile: unix.S_IFREG,
		restartedDir: unix.S_IFDIR, createdDir: unix.S_IFDIR, HookDir: unix.S_IFDIR, GenerationsDir: unix.S_IFDIR,
	} {
		if info, err := s.Root.Lstat(name); err == nil && !info.Is(fileType) {
			if err := s.Root.RemoveAll(name, MaxEntries); err != nil {
				return err
			}
		}
	}
	if s.lock, err = flock(s.Root, changeLock, unix.O_CREAT, unix.LOCK_EX); err != nil {
		return err
	}
	locked, err := s.Root.Stat("/")
	if err != nil {
		return err
	}
	mounted, err := s.Host.Stat(s.Path)
	if err == nil && mounted.ID() != locked.ID() {
		err = fmt.Errorf("it was unmounted meanwhile: %w", fs.ErrNotExist)
	}
	return err
}

// flock uses files that only root can open, so that no other user can hold us up.
func flock(root *rootfs.Root, file string, flags, how int) (lock *os.File, err error) {
	err = root.InParent("lock", file, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, flags|unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		if err := unix.Flock(fd, how); err != nil {
			unix.Close(fd)
			return err
		}
		lock = os.NewFile(uintptr(fd), name)
		return nil
	})
	return lock, err
}

// readFormat returns 0 for a missing or damaged format file.
func (d Dir) readFormat() int {
	content, _ := d.Host.ReadFile(d.Join(formatFile), 64)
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
	if err := s.Root.AddFile(nvmlLock); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if s.readFormat() == format {
		return nil
	}
	return s.Root.WriteFileAtomic(formatFile, strings.NewReader(fmt.Sprintln(format)), 0o644)
}

// ExplainDenied adds the fix to an error that comes of too little access to the host.
func ExplainDenied(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return problem.Wrap(err, "run as root, and in a pod run privileged")
	case errors.Is(err, unix.EROFS):
		return problem.Wrap(err,
			"use a directory under /run, and in a pod mount the host's /run writable under --host-root")
	}
	return err
}
