package state

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

// Election lets one daemon of a node, whatever its state directory, replace what all of them share.
// The others follow: they serve what is published, and add what they lack.
//
// The writer is whoever holds a writer lock. Only a daemon that serves a driver keeps one, so
// one that cannot publish never stands in the way of one that can.
type Election struct {
	Host             *rootfs.Root
	running, elected *os.File
	// writersLock is the host path of the lock that another daemon was last seen to hold.
	writersLock string
}

// Join marks this daemon as running. Call it at each Open, as the directory may have been made anew.
func (e *Election) Join(s *State) error { return s.hold(&e.running, daemonLock) }

// MayWrite reports whether no other daemon is the writer.
func (e *Election) MayWrite() bool {
	var own unix.Stat_t
	if e.elected != nil {
		_ = unix.Fstat(int(e.elected.Fd()), &own)
	}
	e.writersLock = ""
	for _, dir := range Mounted(e.Host) {
		lock := path.Join(dir, writerLock)
		info, err := e.Host.Stat(lock)
		if err == nil && info.ID() != (rootfs.FileID{Device: own.Dev, Inode: own.Ino}) && isHeld(e.Host, lock) {
			e.writersLock = lock
		}
	}
	return e.writersLock == ""
}

// Stand makes this daemon the writer if MayWrite found none. s is nil if it could not be opened.
func (e *Election) Stand(s *State, servesDriver bool) {
	if !servesDriver || e.writersLock != "" {
		e.elected.Close()
		e.elected = nil
	} else if s != nil {
		// If this fails, the next reconcile tries again.
		_ = s.hold(&e.elected, writerLock)
	}
}

// WriterLeft reports whether the daemon that we follow has ended or lost its driver.
func (e *Election) WriterLeft() bool { return e.writersLock != "" && !isHeld(e.Host, e.writersLock) }

func (e *Election) Close() {
	e.elected.Close()
	e.running.Close()
}

// DaemonRunning reports whether any daemon uses this state directory.
func (s *State) DaemonRunning() bool { return isHeld(s.Root, daemonLock) || isHeld(s.Root, writerLock) }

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
