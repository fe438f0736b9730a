package hook

// What a container shares with the host's daemons. It can do without each, so nothing here fails it.

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/internal/linux/rootfs"
)

func shareCommand(flags *flag.FlagSet) func(*container) error {
	stateDir := flags.String("state-dir", "", "")
	// These are NAME=HOST_DIR and PATH=HOST_PATH.
	daemons, files := repeated(flags, "daemon"), repeated(flags, "read-only")
	return func(c *container) error {
		for _, pair := range *daemons {
			daemon, source, _ := strings.Cut(pair, "=")
			c.shareDaemon(*stateDir, daemon, source)
		}
		for _, pair := range *files {
			place, source, _ := strings.Cut(pair, "=")
			c.shareReadOnly(place, source)
		}
		return nil
	}
}

// shareDaemon mounts a daemon's relay, if that has ever run.
func (c *container) shareDaemon(stateDir, daemon, source string) {
	if _, err := os.Stat(relay.Dir(stateDir, daemon, false)); err != nil {
		return
	}
	host, err := rootfs.Open("/")
	if err != nil {
		return
	}
	defer host.Close()
	live := map[string]*relay.Socket{}
	for _, name := range relay.Sockets[daemon] {
		if socket := relay.Open(host, source, name); socket != nil {
			defer socket.Close()
			live[name] = socket
		}
	}
	place, writable := "/var/run/"+daemon, c.mayNest(live)
	if daemon == relay.MPS {
		place = relay.MPSDir
	}
	root, dir, done := c.writable(place)
	defer done()
	// A nested runtime passes a socket on at its real path. But a mount there would hide what the container has
	// there, and fail one that clears its /tmp, or that knows nothing of us and runs that daemon itself.
	if _, err := root.Lstat(dir); !errors.Is(err, fs.ErrNotExist) || daemon == relay.MPS || c.optional {
		place = path.Join(layout.SocketDir, daemon)
		linkSockets(daemon, place, root, dir)
		root, dir = c.root, place
	}
	// As a slave it gets the next socket, and passes nothing back.
	if makeMountPoint(root, dir) != nil || bindFromHost(relay.Dir(stateDir, daemon, writable), root, dir, unix.MS_SLAVE) != nil {
		return
	}
	for name, socket := range live {
		// The plugin may be behind, or not run at all.
		if file := path.Join(place, name); relay.Identify(c.withVolumes, place, name) != socket.ID {
			_ = c.withVolumes.Detach(file)
			_ = socket.Bind(c.withVolumes, file, writable)
		}
	}
}

// mayNest reports whether the sockets' mounts may be writable, as a runtime in the container needs to pass
// them on. That holds for a container that is trusted with mounts, or that has no means to change a socket's mode.
func (c *container) mayNest(sockets map[string]*relay.Socket) bool {
	process := &c.spec.Process
	// A program's file capabilities can give a user any of the bounding set.
	powerless := len(sockets) > 0 && process.NoNewPrivileges && process.User.UID != 0 &&
		!slices.ContainsFunc(process.Capabilities.Bounding, func(name string) bool { return name != "CAP_NET_BIND_SERVICE" })
	for _, socket := range sockets {
		powerless = powerless && socket.UID != process.User.UID
	}
	return powerless || c.mayMount()
}

func (c *container) mayMount() bool {
	return slices.Contains(c.spec.Process.Capabilities.Bounding, "CAP_SYS_ADMIN")
}

func linkSockets(daemon, relayed string, root *rootfs.Root, unsafeDir string) {
	_, missing := root.Lstat(unsafeDir)
	for _, name := range relay.Sockets[daemon] {
		_ = root.AddSymlink(path.Join(relayed, name), path.Join(unsafeDir, name))
	}
	if missing != nil && daemon == relay.MPS {
		// Any user could have made it in /tmp.
		_ = root.WithHandle(unsafeDir, func(fd int) error { return unix.Chmod(rootfs.ProcPath(fd), 0o777) })
	}
}

// isEmpty is false of a directory in which a mount would hide the image's files, or a volume.
func isEmpty(root *rootfs.Root, unsafeDir string) bool {
	_, err := root.ReadDirUnsorted(unsafeDir, 0)
	return err == nil
}

func (c *container) shareReadOnly(place, source string) {
	root, target, done := c.writable(place)
	defer done()
	info, err := os.Stat(source)
	switch {
	case err != nil:
		return
	case !info.IsDir():
		if _, err := root.Lstat(target); errors.Is(err, fs.ErrNotExist) {
			_ = root.WriteFile(target, nil, 0o444)
		}
	case makeMountPoint(root, target) != nil, !isEmpty(root, target):
		return
	case c.mayMount() && overlay(source, root, target) == nil:
		return
	}
	_ = bindFromHost(source, root, target, unix.MS_PRIVATE)
}

// overlay shows a host directory through an overlay with no upper layer, which unlike a bind cannot be remounted writable.
func overlay(hostDir string, root *rootfs.Root, unsafeDir string) error {
	lower, err := os.Open(hostDir)
	if err != nil {
		return err
	}
	defer lower.Close()
	return root.WithHandle(unsafeDir, func(fd int) error {
		// The kernel wants two layers, so the mount point is the second.
		layers := fmt.Sprintf("lowerdir=%s:%s", rootfs.ProcPath(int(lower.Fd())), rootfs.ProcPath(fd))
		return unix.Mount("overlay", rootfs.ProcPath(fd), "overlay", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, layers)
	})
}
