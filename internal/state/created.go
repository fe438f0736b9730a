package state

// What we make outside the state directory is written down first, so that
// cleanup removes that and nothing else.

import (
	"errors"
	"io/fs"
	"net/url"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

func entryFor(hostPath string) string { return path.Join(createdDir, url.PathEscape(hostPath)) }

func (s *State) remember(hostPath, linkTarget string) error {
	return s.Root.WriteFile(entryFor(hostPath), []byte(linkTarget), 0o644)
}

// Created lists the remembered paths, each before its parent.
func (s *State) Created() []string {
	entries, _ := s.Root.ReadDir(createdDir, MaxEntries)
	var paths []string
	for _, entry := range slices.Backward(entries) {
		if hostPath, err := url.PathUnescape(entry.Name()); err == nil {
			paths = append(paths, hostPath)
		}
	}
	return paths
}

// Prepare makes the directory of a host file that cleanup will remove. linkTarget is empty unless that is a link.
func (s *State) Prepare(hostPath, linkTarget string) error {
	if err := s.MkdirAll(path.Dir(hostPath)); err != nil {
		return err
	}
	return s.remember(hostPath, linkTarget)
}

// MkdirAll makes a directory on the host that cleanup will remove once it is empty.
func (s *State) MkdirAll(dir string) error {
	for _, missing := range missingDirs(s.Host, dir) {
		if err := s.remember(missing, ""); err != nil {
			return err
		}
	}
	return s.Host.MkdirAll(dir)
}

func missingDirs(host *rootfs.Root, dir string) []string {
	var missing []string
	for ; dir != "/"; dir = path.Dir(dir) {
		if _, err := host.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		missing = append(missing, dir)
	}
	return missing
}

// RemoveNode removes a device node or link that Prepare was told of, unless it was replaced since.
func (s *State) RemoveNode(hostPath string) error {
	remembered, _ := s.Root.ReadFile(entryFor(hostPath), unix.PathMax)
	if info, err := s.Host.Lstat(hostPath); err == nil {
		target, _ := s.Host.Readlink(hostPath)
		if target == string(remembered) && (target != "" || info.Is(unix.S_IFCHR)) {
			if err := s.Host.Remove(hostPath); err != nil {
				return err
			}
		}
	}
	return s.Root.Remove(entryFor(hostPath))
}
