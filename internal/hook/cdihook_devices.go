package hook

// The subcommands of nvidia-cdi-hook that concern device nodes.

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/rootfs"
)

func chmod(flags *flag.FlagSet) func(*container) error {
	paths := repeated(flags, "path")
	octal := flags.String("mode", "", "")
	return func(c *container) error {
		mode, err := strconv.ParseUint(*octal, 8, 9)
		if err != nil {
			return fmt.Errorf("--mode %q is not an octal mode such as 755", *octal)
		}
		for _, unsafePath := range *paths {
			root, name, done := c.writable(unsafePath)
			err := root.WithHandle(name, func(fd int) error { return unix.Chmod(rootfs.ProcPath(fd), uint32(mode)) })
			done()
			if err := extra(unsafePath, err); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	}
}

// writable returns the root through which a path may be changed, and the path
// within it. That is the image, or the /dev that the runtime made for it.
func (c *container) writable(unsafePath string) (root *rootfs.Root, name string, done func()) {
	if name, inDev := strings.CutPrefix(path.Clean("/"+unsafePath), "/dev/"); inDev && c.ownsDev() {
		if dev, err := c.withVolumes.Sub("/dev"); err == nil {
			return dev.OwnMount(), name, dev.Close
		}
	}
	return c.root, unsafePath, func() {}
}

// ownsDev tells the runtime's fresh tmpfs from a volume. The host's mounts are
// still in view, so a volume's file system is mounted at least twice.
func (c *container) ownsDev() bool {
	info, err := c.withVolumes.Lstat("/dev")
	if err != nil || !info.IsMountRoot() {
		return false
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	return bytes.Count(mounts, fmt.Appendf(nil, " %d:%d /", info.Dev_major, info.Dev_minor)) == 1
}

// disableDeviceNodeModification keeps NVML from creating nodes in the container.
func disableDeviceNodeModification(*flag.FlagSet) func(*container) error {
	return func(c *container) error { return c.turnOff(gpuNodes) }
}

func updateApplicationProfile(*flag.FlagSet) func(*container) error {
	return (*container).limitGraphics
}
