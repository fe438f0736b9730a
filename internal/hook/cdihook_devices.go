package hook

// The subcommands of nvidia-cdi-hook that concern device nodes.

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"strconv"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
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
			if err != nil && !errors.Is(err, fs.ErrNotExist) && !onVolume(err) && !oddImage(err) {
				return required(unsafePath, err)
			}
		}
		return nil
	}
}

// disableDeviceNodeModification keeps NVML from creating nodes in the container.
func disableDeviceNodeModification(*flag.FlagSet) func(*container) error {
	return func(c *container) error {
		c.turnOff(gpuNodes)
		return nil
	}
}

func updateApplicationProfile(*flag.FlagSet) func(*container) error {
	return func(c *container) error {
		c.limitGraphics()
		return nil
	}
}
