package discover

import (
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/relay"
)

// Share is a directory or file that containers share with the host.
type Share struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	// Writable is set for a daemon's directory, whose sockets a nested runtime gets on writable mounts.
	Writable bool `json:"writable,omitempty"`
	// Class is set if only containers with that device class get it.
	Class Class `json:"class,omitempty"`
}

var knownShares = []struct {
	Share
	// fileType is S_IFSOCK for a directory that holds a daemon's socket.
	fileType uint16
}{
	{Share{Source: relay.HostRun + relay.Persistenced, Destination: relay.ClientRun + relay.Persistenced, Writable: true}, unix.S_IFSOCK},
	{Share{Source: relay.HostRun + relay.FabricManager, Destination: relay.ClientRun + relay.FabricManager, Writable: true}, unix.S_IFSOCK},
	{Share{Source: relay.MPSDir, Destination: relay.MPSDir, Writable: true, Class: ClassMPS}, unix.S_IFDIR},
	{Share{Source: layout.UdevDir, Destination: layout.UdevDir, Class: ClassGDS}, unix.S_IFDIR},
	{Share{Source: layout.CuFileConfig, Destination: layout.CuFileConfig, Class: ClassGDS}, unix.S_IFREG},
}

// Shares finds what the driver's daemons offer, on the host or under the root
// of an install.
func (h *Host) Shares(installRoot string) []Share {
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
		if err == nil && name == relay.MPSDir {
			// Watch its entries too, as MPS creates and removes its sockets.
			h.seen.Path(source)
		}
		return source, err == nil && h.root.Has(source, fileType)
	}
	// The daemon's user owns the directory, so only its parents must be trusted.
	parent, err := h.resolve(h.linkBase(root), path.Dir(hostPath), false)
	if err != nil {
		return "", false
	}
	dir := path.Join(parent, path.Base(hostPath))
	h.seen.Path(dir)
	if h.root.Has(path.Join(dir, layout.Marker), unix.S_IFREG) {
		// Our own copy, which outlasts the daemon.
		return "", false
	}
	info, err := h.lstat(dir)
	return dir, err == nil && info.Is(unix.S_IFDIR) && h.root.Has(path.Join(dir, relay.Sockets[path.Base(name)][0]), unix.S_IFSOCK)
}
