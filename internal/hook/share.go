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

	"nri-nvidia-driver/internal/relay"
	"nri-nvidia-driver/internal/rootfs"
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
	root, dir, done := c.writable(place)
	defer done()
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
	if daemon == relay.MPS {
		c.linkMPS(place)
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

// linkMPS makes the directory where CUDA looks. It is the container's own, so it may clear its /tmp.
func (c *container) linkMPS(relayed string) {
	root, dir, done := c.writable(relay.MPSDir)
	defer done()
	for _, name := range relay.Sockets[relay.MPS] {
		_ = root.AddSymlink(path.Join(relayed, name), path.Join(dir, name))
	}
	_ = root.WithHandle(dir, func(fd int) error { return unix.Chmod(rootfs.ProcPath(fd), 0o777) })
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
	case makeMountPoint(root, target) != nil:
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
