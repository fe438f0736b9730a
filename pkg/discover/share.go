package discover

import (
	"path"

	"golang.org/x/sys/unix"
)

// Share is a socket, directory or file that containers share with the host.
type Share struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	Writable    bool   `json:"writable,omitempty"`
	// Class is set if only containers with that device class get it.
	Class Class `json:"class,omitempty"`
}

var knownShares = []struct {
	Share
	fileType uint16
}{
	// Connecting to a socket needs no writable mount.
	{Share{Source: "/run/nvidia-persistenced/socket", Destination: "/var/run/nvidia-persistenced/socket"}, unix.S_IFSOCK},
	{Share{Source: "/run/nvidia-fabricmanager/socket", Destination: "/var/run/nvidia-fabricmanager/socket"}, unix.S_IFSOCK},
	{Share{Source: "/tmp/nvidia-mps", Destination: "/tmp/nvidia-mps", Writable: true}, unix.S_IFDIR},
	{Share{Source: "/run/udev", Destination: "/run/udev", Class: ClassGDS}, unix.S_IFDIR},
	{Share{Source: "/etc/cufile.json", Destination: "/etc/cufile.json", Class: ClassGDS}, unix.S_IFREG},
}

// Shares finds what the driver's daemons offer, on the host or under the root
// of an install.
func (h *Host) Shares(installRoot string) []Share {
	clear(h.lstats)
	var shares []Share
	for _, known := range knownShares {
		for _, root := range []string{installRoot, "/"} {
			hostPath := path.Join(root, known.Source)
			source, err := h.resolve(h.linkBase(root), hostPath, true)
			if known.fileType == unix.S_IFSOCK && source == hostPath {
				// A daemon's own user holds its directory. With no link on the
				// way, a socket is all that it can pass off.
				err = nil
			}
			if err == nil && h.root.Has(source, known.fileType) {
				known.Source = source
				shares = append(shares, known.Share)
				break
			}
		}
	}
	return shares
}
