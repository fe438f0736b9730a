package publish

// NVIDIA's code looks for the daemons' sockets under the driver root, and its specs mount each by itself.
// Ours are hard links. The kernel refuses to mount a bind whose file is deleted, so after a daemon's
// restart a bind would fail every container until it was renewed. A link is at worst a dead socket.

import (
	"errors"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/internal/linux/mount"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// hasMarker tells a daemon's directory of ours from a driver container's, and from the daemon's own.
func hasMarker(host *rootfs.Root, dir string) bool {
	return host.Has(path.Join(dir, layout.Marker), unix.S_IFREG)
}

// needsExposing is false while the daemon is away, as specs still name its socket, and where another has the place.
func (p Publisher) needsExposing(want Relay) bool {
	if !want.Exposed || want.Sockets[relay.ExposedSocket] == (rootfs.FileID{}) {
		return false
	}
	dir := relay.ExposedDir(want.Daemon)
	if !hasMarker(p.Host, dir) {
		_, err := p.Host.ReadDir(dir, 0)
		return err == nil || errors.Is(err, fs.ErrNotExist)
	}
	return relay.Identify(p.Host, dir, relay.ExposedSocket) != want.Sockets[relay.ExposedSocket] || !want.guards(p.Host, dir)
}

// exposeSocket puts a daemon's socket in the operator's driver root.
func (p Publisher) exposeSocket(want Relay) error {
	if root, err := InspectOperatorRoot(p.Host); err != nil || !root.Ours || root.Taken || !p.needsExposing(want) {
		return err
	}
	socket := relay.Open(p.Host, want.Source, relay.ExposedSocket)
	if socket == nil {
		return nil
	}
	defer socket.Close()
	dir := relay.ExposedDir(want.Daemon)
	if err := p.MkdirAll(dir); err != nil {
		return err
	}
	file := path.Join(dir, relay.ExposedSocket)
	err := errors.Join(p.Host.WriteFile(path.Join(dir, layout.Marker), nil, 0o444), want.guard(p.Host, dir))
	if err != nil || relay.Identify(p.Host, dir, relay.ExposedSocket) == socket.ID {
		return err
	}
	if err := mount.DetachAll(p.Host, file); err != nil || socket.Link(p.Host, file) == nil {
		return err
	}
	// The daemon's directory is on another mount, or the security policy allows no link.
	if err := errors.Join(p.Host.Remove(file), p.Host.AddFile(file)); err != nil {
		return err
	}
	return socket.Bind(p.Host, file, false)
}

// withdrawSockets takes our sockets, and nobody else's, from the operator's driver root.
func withdrawSockets(host *rootfs.Root) error {
	for _, daemon := range relay.Exposed {
		dir := relay.ExposedDir(daemon)
		if !hasMarker(host, dir) {
			continue
		}
		file := path.Join(dir, relay.ExposedSocket)
		if err := errors.Join(mount.DetachAll(host, file), host.Remove(file)); err != nil {
			return err
		}
		if err := host.Remove(path.Join(dir, layout.Marker)); err != nil {
			return err
		}
		// One that others have come to use is not empty, and stays.
		for _, empty := range []string{dir, path.Dir(dir)} {
			_ = host.InParent("remove", empty, func(parent int, name string) error { return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) })
		}
	}
	return nil
}
