package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/pkg/discover"
)

// Relay is what a daemon's relays should be.
type Relay struct {
	Daemon string
	// Source is the daemon's directory. It is empty while the daemon is away, and the relays then stay, with no socket.
	Source string
	// Mode and GID keep out whom that directory does.
	Mode, GID uint32
	Sockets   map[string]rootfs.FileID
}

// StaleRelays returns the relays that do not match the host's daemons.
func (s *State) StaleRelays(shares []discover.Share) (stale []Relay) {
	for _, daemon := range []string{relay.Persistenced, relay.FabricManager, relay.MPS} {
		want := s.wantedRelay(daemon, shares)
		if !s.hasRelay(want, false) || !s.hasRelay(want, true) {
			stale = append(stale, want)
		}
	}
	return stale
}

func (s *State) wantedRelay(daemon string, shares []discover.Share) Relay {
	want := Relay{Daemon: daemon, Sockets: map[string]rootfs.FileID{}}
	for _, share := range shares {
		if path.Base(share.Destination) != daemon {
			continue
		}
		if info, err := s.host.Lstat(share.Source); err == nil {
			// Only root may write there.
			want.Source, want.Mode, want.GID = share.Source, 0o700|uint32(info.Mode)&0o055, info.Gid
			for _, name := range relay.Sockets[daemon] {
				want.Sockets[name] = relay.Identify(s.host, share.Source, name)
			}
		}
	}
	return want
}

func (s *State) hasRelay(want Relay, writable bool) bool {
	dir := relay.Dir("/", want.Daemon, writable)
	for _, name := range relay.Sockets[want.Daemon] {
		if relay.Identify(s.root, dir, name) != want.Sockets[name] {
			return false
		}
	}
	info, err := s.root.Stat(dir)
	return want.Source == "" || (err == nil && uint32(info.Mode)&0o777 == want.Mode && info.Gid == want.GID)
}

// UpdateRelay brings a daemon's relays in line, and with them those in running containers.
func (s *State) UpdateRelay(want Relay) error {
	// The hook takes the read-only one for a sign of both.
	if err := errors.Join(s.updateRelay(want, true), s.updateRelay(want, false)); err != nil {
		return fmt.Errorf("cannot pass the sockets of %s on to containers: %w", want.Daemon, err)
	}
	return nil
}

func (s *State) updateRelay(want Relay, writable bool) (failure error) {
	dir := relay.Dir("/", want.Daemon, writable)
	if want.Source != "" {
		failure = errors.Join(s.root.MkdirAll(dir), s.root.WithHandle(dir, func(fd int) error {
			return errors.Join(unix.Fchownat(fd, "", 0, int(want.GID), unix.AT_EMPTY_PATH), unix.Chmod(rootfs.ProcPath(fd), want.Mode))
		}))
	}
	for _, name := range relay.Sockets[want.Daemon] {
		if relay.Identify(s.root, dir, name) != want.Sockets[name] {
			failure = errors.Join(failure, s.replaceSocket(want.Source, path.Join(dir, name), writable))
		}
	}
	return failure
}

func (s *State) replaceSocket(sourceDir, file string, writable bool) error {
	if err := detachAll(s.root, file); err != nil {
		return err
	}
	// This also takes away what the hook has mounted there in a container. If it fails, the file serves again.
	_ = s.root.Remove(file)
	if sourceDir == "" {
		return nil
	}
	socket := relay.Open(s.host, sourceDir, path.Base(file))
	if socket == nil {
		return nil
	}
	defer socket.Close()
	err := s.root.InParent("create", file, func(dir int, name string) error { return unix.Mknodat(dir, name, unix.S_IFREG, 0) })
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return socket.Bind(s.root, file, writable)
}
