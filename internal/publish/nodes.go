package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/pkg/discover"
)

// CharLink returns the link by which systemd finds a node. Without it, a
// daemon-reload can take the device away from running containers.
func CharLink(node discover.Node) string {
	return fmt.Sprintf("/dev/char/%d:%d", node.Major, node.Minor)
}

// Matches reports whether a file is the given node.
func Matches(info *rootfs.Info, node discover.Node) bool {
	return info.Is(unix.S_IFCHR) && info.Rdev_major == node.Major && info.Rdev_minor == node.Minor
}

// SyncNodes makes the nodes and links that the host lacks. It removes those of
// ours that are no longer wanted, as their numbers may go to another driver.
func (s *State) SyncNodes(nodes []discover.Node) error {
	wanted := map[string]bool{}
	var failure error
	for _, node := range nodes {
		wanted[node.Path], wanted[CharLink(node)] = true, true
		if err := errors.Join(s.makeNode(node), s.makeCharLink(node)); failure == nil && err != nil {
			failure = fmt.Errorf("cannot create %s: %w; the host's /dev must be mounted writable under --host-root", node.Path, err)
		}
	}
	for _, hostPath := range s.created() {
		if !wanted[hostPath] && strings.HasPrefix(hostPath, "/dev/") && !s.host.Has(hostPath, unix.S_IFDIR) {
			failure = errors.Join(failure, s.removeNode(hostPath))
		}
	}
	return failure
}

func (s *State) makeNode(node discover.Node) error {
	info, err := s.host.Stat(node.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = s.prepare(node.Path, "")
	case err == nil && Matches(info, node):
		return nil
	case err == nil && !info.Is(unix.S_IFCHR):
		err = errors.New("something else has its name")
	}
	// What is left is a missing node, or one with the numbers of an earlier load.
	if err != nil {
		return err
	}
	return s.host.Replace("mknod", node.Path, func(dir int, name string) error {
		if err := unix.Mknodat(dir, name, unix.S_IFCHR|uint32(node.Mode), int(unix.Mkdev(node.Major, node.Minor))); err != nil {
			return err
		}
		return unix.Fchownat(dir, name, int(node.UID), int(node.GID), unix.AT_SYMLINK_NOFOLLOW)
	})
}

func (s *State) makeCharLink(node discover.Node) error {
	link := CharLink(node)
	if _, err := s.host.Lstat(link); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	target := ".." + strings.TrimPrefix(node.Path, "/dev")
	if err := s.prepare(link, target); err != nil {
		return err
	}
	return s.host.Symlink(target, link)
}

// removeNode removes a node or link of ours, unless it was replaced since.
func (s *State) removeNode(hostPath string) error {
	remembered, _ := s.root.ReadFile(entryFor(hostPath), unix.PathMax)
	if info, err := s.host.Lstat(hostPath); err == nil {
		if target, _ := s.host.Readlink(hostPath); target == string(remembered) && (target != "" || info.Is(unix.S_IFCHR)) {
			if err := s.host.Remove(hostPath); err != nil {
				return err
			}
		}
	}
	return s.root.Remove(entryFor(hostPath))
}
