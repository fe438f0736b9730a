package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/internal/linux/mount"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/pkg/discover"
)

// Relay is what a daemon's relays should be.
// They hold binds of its socket, as a proxy would hide the client's user from the daemon.
type Relay struct {
	Daemon string
	// Source is the daemon's directory. It is empty while the daemon is away, and the relays then stay, with no socket.
	Source string
	// Mode and GID keep out whom that directory does.
	Mode, GID uint32
	Sockets   map[string]rootfs.FileID
	// Exposed is set if the operator's driver root is to have the socket too.
	Exposed bool
}

// guard gives a directory the mode and group of the daemon's, and guards reports whether it has them.
func (r Relay) guard(root *rootfs.Root, dir string) error {
	return root.WithHandle(dir, func(fd int) error {
		return errors.Join(unix.Fchownat(fd, "", 0, int(r.GID), unix.AT_EMPTY_PATH), unix.Chmod(rootfs.ProcPath(fd), r.Mode))
	})
}

func (r Relay) guards(root *rootfs.Root, dir string) bool {
	info, err := root.Stat(dir)
	return err == nil && uint32(info.Mode)&0o777 == r.Mode && info.Gid == r.GID
}

// StaleRelays returns the relays that do not match the host's daemons. exposed says that the operator's driver root shows our tree.
func (p Publisher) StaleRelays(shares []discover.Share, exposed bool) (stale []Relay) {
	for _, daemon := range []string{relay.Persistenced, relay.FabricManager, relay.MPS} {
		want := p.wantedRelay(daemon, shares)
		want.Exposed = exposed && slices.Contains(relay.Exposed, daemon)
		if !p.hasRelay(want, false) || !p.hasRelay(want, true) || p.needsExposing(want) {
			stale = append(stale, want)
		}
	}
	return stale
}

func (p Publisher) wantedRelay(daemon string, shares []discover.Share) Relay {
	want := Relay{Daemon: daemon, Sockets: map[string]rootfs.FileID{}}
	for _, share := range shares {
		if path.Base(share.Destination) != daemon {
			continue
		}
		if info, err := p.Host.Lstat(share.Source); err == nil {
			// Only root may write there.
			want.Source, want.Mode, want.GID = share.Source, 0o700|uint32(info.Mode)&0o055, info.Gid
			for _, name := range relay.Sockets[daemon] {
				want.Sockets[name] = relay.Identify(p.Host, share.Source, name)
			}
		}
	}
	return want
}

func (p Publisher) hasRelay(want Relay, writable bool) bool {
	dir := relay.Dir("/", want.Daemon, writable)
	for _, name := range relay.Sockets[want.Daemon] {
		if relay.Identify(p.Root, dir, name) != want.Sockets[name] {
			return false
		}
	}
	return want.Source == "" || want.guards(p.Root, dir)
}

// UpdateRelay brings a daemon's relays in line, and with them those in running containers.
func (p Publisher) UpdateRelay(want Relay) error {
	// The hook takes the read-only one for a sign of both.
	if err := errors.Join(p.updateRelay(want, true), p.updateRelay(want, false), p.exposeSocket(want)); err != nil {
		return fmt.Errorf("cannot pass the sockets of %s on to containers: %w", want.Daemon, err)
	}
	return nil
}

func (p Publisher) updateRelay(want Relay, writable bool) (failure error) {
	dir := relay.Dir("/", want.Daemon, writable)
	if want.Source != "" {
		failure = errors.Join(p.Root.MkdirAll(dir), want.guard(p.Root, dir))
	}
	for _, name := range relay.Sockets[want.Daemon] {
		if relay.Identify(p.Root, dir, name) != want.Sockets[name] {
			failure = errors.Join(failure, p.replaceSocket(want.Source, path.Join(dir, name), writable))
		}
	}
	return failure
}

func (p Publisher) replaceSocket(sourceDir, file string, writable bool) error {
	if err := mount.DetachAll(p.Root, file); err != nil {
		return err
	}
	// This also takes away what the hook has mounted there in a container. If it fails, the file serves again.
	_ = p.Root.Remove(file)
	if sourceDir == "" {
		return nil
	}
	socket := relay.Open(p.Host, sourceDir, path.Base(file))
	if socket == nil {
		return nil
	}
	defer socket.Close()
	if err := p.Root.AddFile(file); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return socket.Bind(p.Root, file, writable)
}
