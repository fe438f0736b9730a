package discover

import (
	"path"

	"golang.org/x/sys/unix"
)

// Share is a directory or file that containers share with the host.
type Share struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	Writable    bool   `json:"writable,omitempty"`
	// Class is set if only containers with that device class get it.
	Class Class `json:"class,omitempty"`
}

var knownShares = []struct {
	Share
	// fileType is S_IFSOCK for a directory that holds a daemon's socket.
	fileType uint16
}{
	// Connecting to a socket needs no writable mount.
	{Share{Source: "/run/nvidia-persistenced", Destination: "/var/run/nvidia-persistenced"}, unix.S_IFSOCK},
	{Share{Source: "/run/nvidia-fabricmanager", Destination: "/var/run/nvidia-fabricmanager"}, unix.S_IFSOCK},
	{Share{Source: "/tmp/nvidia-mps", Destination: "/tmp/nvidia-mps", Writable: true}, unix.S_IFDIR},
	{Share{Source: "/run/udev", Destination: "/run/udev", Class: ClassGDS}, unix.S_IFDIR},
	{Share{Source: "/etc/cufile.json", Destination: "/etc/cufile.json", Class: ClassGDS}, unix.S_IFREG},
}

// Shares finds what the driver's daemons offer, on the host or under the root
// of an install.
func (h *Host) Shares(installRoot string) []Share {
	if h.root == nil {
		return nil
	}
	clear(h.lstats)
	var shares []Share
	for _, known := range knownShares {
		for _, root := range []string{installRoot, "/"} {
			if source, ok := h.findShare(root, known.Source, known.fileType); ok {
				known.Source = source
				shares = append(shares, known.Share)
				break
			}
		}
	}
	return shares
}

func (h *Host) findShare(root, name string, fileType uint16) (string, bool) {
	hostPath := path.Join(root, name)
	if fileType != unix.S_IFSOCK {
		source, err := h.resolve(h.linkBase(root), hostPath, true)
		return source, err == nil && h.root.Has(source, fileType)
	}
	// The daemon's own user holds the directory, and could swap the socket for a
	// link to any host file. So we share the directory, which it cannot swap.
	parent, err := h.resolve(h.linkBase(root), path.Dir(hostPath), false)
	if err != nil {
		return "", false
	}
	dir := path.Join(parent, path.Base(hostPath))
	h.seen.Path(dir)
	info, err := h.lstat(dir)
	return dir, err == nil && info.Is(unix.S_IFDIR) && h.root.Has(path.Join(dir, "socket"), unix.S_IFSOCK)
}
