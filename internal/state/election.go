package state

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

// Office is a job that one daemon of a node has at a time, and the name of its lock.
type Office string

const (
	// Writer replaces what all daemons share. The others follow: they serve what is published, and add what they lack.
	Writer Office = "running"
	// Allocator is the node's device plugin.
	Allocator Office = "allocator.lock"
	// Reporter keeps the node's Node object up to date.
	Reporter Office = "reporter.lock"
)

// Election gives an office to one daemon of a node, whatever its state directory.
//
// Whoever holds the lock has it. Only a daemon that can do the job keeps that, so
// one that cannot never stands in the way of one that can.
type Election struct {
	Host             *rootfs.Root
	Office           Office
	running, elected *os.File
	// holdersLock is the host path of the lock that another daemon was last seen to hold.
	holdersLock string
}

// Join marks this daemon as running. Call it at each Open, as the directory may have been made anew.
func (e *Election) Join(s *State) error { return s.hold(&e.running, daemonLock) }

// IsOpen reports whether no other daemon has the office, given the state directories that are Mounted.
func (e *Election) IsOpen(dirs []string) bool {
	var own unix.Stat_t
	if e.elected != nil {
		_ = unix.Fstat(int(e.elected.Fd()), &own)
	}
	e.holdersLock = ""
	for _, dir := range dirs {
		lock := path.Join(dir, string(e.Office))
		info, err := e.Host.Stat(lock)
		if err == nil && info.ID() != (rootfs.FileID{Device: own.Dev, Inode: own.Ino}) && isHeld(e.Host, lock) {
			e.holdersLock = lock
		}
	}
	return e.holdersLock == ""
}

// Stand takes the office if IsOpen found it so, or gives it up. s is nil if it could not be opened.
func (e *Election) Stand(s *State, able bool) {
	if !able || e.holdersLock != "" {
		e.elected.Close()
		e.elected = nil
	} else if s != nil {
		// If this fails, the next reconcile tries again.
		_ = s.hold(&e.elected, string(e.Office))
	}
}

// HolderLeft reports whether the other daemon that had the office has ended or given it up.
func (e *Election) HolderLeft() bool { return e.holdersLock != "" && !isHeld(e.Host, e.holdersLock) }

func (e *Election) Close() {
	e.elected.Close()
	e.running.Close()
}

// DaemonRunning reports whether any daemon uses this state directory.
func (s *State) DaemonRunning() bool {
	return isHeld(s.Root, daemonLock) || isHeld(s.Root, string(Writer))
}

// hold takes a shared lock before it lets go of the last, so that nobody finds it free in between.
func (s *State) hold(held **os.File, name string) error {
	lock, err := flock(s.Root, name, unix.O_CREAT, unix.LOCK_SH)
	if err == nil {
		(*held).Close()
		*held = lock
	}
	return err
}

func isHeld(root *rootfs.Root, name string) bool {
	lock, err := flock(root, name, 0, unix.LOCK_EX|unix.LOCK_NB)
	lock.Close()
	return errors.Is(err, unix.EWOULDBLOCK)
}
