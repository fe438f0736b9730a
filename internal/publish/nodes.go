package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/discover"
)

// CharLink returns the link by which systemd finds a node. Without it, a
// daemon-reload can take the device away from running containers.
func CharLink(node discover.Node) string {
	return fmt.Sprintf("/dev/char/%d:%d", node.Major, node.Minor)
}

func matches(info *rootfs.Info, node discover.Node) bool {
	return info.Is(unix.S_IFCHR) && info.Rdev_major == node.Major && info.Rdev_minor == node.Minor
}

// MissingPath returns the node's path if the host has none with those numbers, or else
// its link if that is missing, or else nothing.
func MissingPath(host *rootfs.Root, node discover.Node) string {
	if info, err := host.Stat(node.Path); err != nil || !matches(info, node) {
		return node.Path
	}
	if _, err := host.Lstat(CharLink(node)); err != nil {
		return CharLink(node)
	}
	return ""
}

// MakeNode makes a node and its link, where the host lacks them.
func (p Publisher) MakeNode(node discover.Node) error {
	if err := errors.Join(p.makeNode(node), p.makeCharLink(node)); err != nil {
		return problem.Wrap(fmt.Errorf("cannot create %s: %w", node.Path, err), "the host's /dev must be mounted writable under --host-root")
	}
	return nil
}

// Nodes lists the nodes and links that we have made.
func (p Publisher) Nodes() []string {
	return slices.DeleteFunc(p.Created(), func(hostPath string) bool {
		return !strings.HasPrefix(hostPath, "/dev/") || p.Host.Has(hostPath, unix.S_IFDIR)
	})
}

func (p Publisher) makeNode(node discover.Node) error {
	info, err := p.Host.Stat(node.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = p.Prepare(node.Path, "")
	case err == nil && matches(info, node):
		return nil
	case err == nil && !info.Is(unix.S_IFCHR):
		err = errors.New("something else has its name")
	}
	// What is left is a missing node, or one with the numbers of an earlier load.
	if err != nil {
		return err
	}
	return p.Host.Replace("mknod", node.Path, func(dir int, name string) error {
		number := unix.Mkdev(node.Major, node.Minor)
		if err := unix.Mknodat(dir, name, unix.S_IFCHR|uint32(node.Mode), int(number)); err != nil {
			return err
		}
		return unix.Fchownat(dir, name, int(node.UID), int(node.GID), unix.AT_SYMLINK_NOFOLLOW)
	})
}

func (p Publisher) makeCharLink(node discover.Node) error {
	link := CharLink(node)
	if _, err := p.Host.Lstat(link); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	target := ".." + strings.TrimPrefix(node.Path, "/dev")
	if err := p.Prepare(link, target); err != nil {
		return err
	}
	return p.Host.Symlink(target, link)
}
