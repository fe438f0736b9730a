// Package daemons gives a container the sockets and files of the host's daemons. It can do without each, so nothing here fails.
package daemons

import (
	"fmt"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// ShareSockets mounts the relay directory of a daemon's sockets, if the daemon has ever run.
func ShareSockets(c *container.Container, stateDir, daemon, source string) {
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
	place, writable := "/var/run/"+daemon, allowsWritableSockets(c, live)
	if daemon == relay.MPS {
		place = relay.MPSDir
	}
	root, dir, done := c.Writable(place)
	defer done()
	// A nested runtime passes a socket on at its real path. But a mount there would hide what the container has
	// there, and fail one that clears its /tmp, or that knows nothing of us and runs that daemon itself.
	if !container.IsAbsent(root, dir) || daemon == relay.MPS || c.IsOptional() {
		place = path.Join(layout.SocketDir, daemon)
		linkSockets(daemon, place, root, dir)
		root, dir = c.Image, place
	}
	// As a slave mount it gets the socket of a restarted daemon, and propagates nothing to the host.
	if container.MakeMountPoint(root, dir) != nil || container.BindFromHost(relay.Dir(stateDir, daemon, writable), root, dir, unix.MS_SLAVE) != nil {
		return
	}
	for name, socket := range live {
		// The plugin may be behind, or not run at all.
		if relay.Identify(c.WithVolumes, place, name) != socket.ID {
			file := path.Join(place, name)
			_ = c.WithVolumes.Detach(file)
			_ = socket.Bind(c.WithVolumes, file, writable)
		}
	}
}

// allowsWritableSockets reports whether the sockets' mounts may be writable, as a runtime in the container needs to pass
// them on. That holds for a container that is trusted with mounts, or that has no means to change a socket's mode.
func allowsWritableSockets(c *container.Container, sockets map[string]*relay.Socket) bool {
	process := &c.Spec.Process
	// A program's file capabilities can give a user any of the bounding set.
	harmless := len(sockets) > 0 && process.NoNewPrivileges && process.User.UID != 0 &&
		!slices.ContainsFunc(process.Capabilities.Bounding, func(name string) bool { return name != "CAP_NET_BIND_SERVICE" })
	for _, socket := range sockets {
		harmless = harmless && socket.UID != process.User.UID
	}
	return harmless || canMount(c)
}

func canMount(c *container.Container) bool {
	return slices.Contains(c.Spec.Process.Capabilities.Bounding, "CAP_SYS_ADMIN")
}

func linkSockets(daemon, relayed string, root *rootfs.Root, unsafeDir string) {
	_, missing := root.Lstat(unsafeDir)
	for _, name := range relay.Sockets[daemon] {
		_ = root.AddSymlink(path.Join(relayed, name), path.Join(unsafeDir, name))
	}
	if missing != nil && daemon == relay.MPS {
		// Any user could have made it in /tmp.
		_ = container.Chmod(root, unsafeDir, 0o777)
	}
}

// isEmpty is false of a directory in which a mount would hide the image's files, or a volume.
func isEmpty(root *rootfs.Root, unsafeDir string) bool {
	_, err := root.ReadDirUnsorted(unsafeDir, 0)
	return err == nil
}

// ShareReadOnly mounts a file or a directory of the host.
func ShareReadOnly(c *container.Container, place, source string) {
	root, target, done := c.Writable(place)
	defer done()
	info, err := os.Stat(source)
	switch {
	case err != nil:
		return
	case !info.IsDir():
		if container.IsAbsent(root, target) {
			_ = root.WriteFile(target, nil, 0o444)
		} else if own, err := root.Lstat(target); err == nil && own.Is(unix.S_IFREG) && own.Size > 0 {
			// CUDA's packages make a link to their default. A file is the image's own choice.
			return
		}
	case container.MakeMountPoint(root, target) != nil, !isEmpty(root, target):
		return
	case canMount(c) && overlay(source, root, target) == nil:
		return
	}
	_ = container.BindFromHost(source, root, target, unix.MS_PRIVATE)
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
