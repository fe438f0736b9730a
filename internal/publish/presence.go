package publish

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/pkg/discover"
)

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

// OtherDaemon reports whether a daemon other than the caller runs on the host, with
// any state directory. own is the caller's announcement in dir, or nil.
func OtherDaemon(host *rootfs.Root, dir string, own *os.File) bool {
	if own != nil {
		// This fails only while another holds the file, so it is never left unlocked.
		shared := errors.Is(unix.Flock(int(own.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
		if _ = unix.Flock(int(own.Fd()), unix.LOCK_SH); shared {
			return true
		}
	}
	ours, _ := host.Stat(dir)
	for _, other := range stateDirs(host) {
		if info, err := host.Stat(other); err != nil || (own != nil && ours != nil && info.ID() == ours.ID()) {
			continue
		}
		if root, err := host.Sub(other); err == nil {
			running := (&State{root: root}).DaemonRunning()
			if root.Close(); running {
				return true
			}
		}
	}
	return false
}

// OtherDaemonServes reports whether a daemon runs on another state directory than dir, and has a module's files there.
func OtherDaemonServes(host *rootfs.Root, dir string, module *discover.Module) bool {
	return slices.ContainsFunc(stateDirs(host), func(other string) bool {
		s, err := Inspect(host, other)
		if err != nil {
			return false
		}
		defer s.Close()
		generations, _ := s.Generations()
		return layout.SamePlace(other) != layout.SamePlace(dir) && s.DaemonRunning() && slices.ContainsFunc(generations, func(dir string) bool {
			g, err := s.Read(dir)
			return err == nil && g.Fits(module)
		})
	})
}

// stateDirs returns the host paths of all state directories that are mounted.
func stateDirs(host *rootfs.Root) (dirs []string) {
	top, _ := host.RealPath("/")
	mounts, _ := mountinfo.GetMounts(
		func(m *mountinfo.Info) (skip, stop bool) { return m.Source != layout.MountSource, false },
	)
	for _, mount := range mounts {
		dir, onHost := strings.CutPrefix(mount.Mountpoint, strings.TrimSuffix(top, "/"))
		if onHost && host.Has(path.Join(dir, formatFile), unix.S_IFREG) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
