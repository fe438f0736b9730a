// Package hook prepares a new container's root for the driver: its mount, the loader
// cache, links and manifests.
//
// It runs as root before the container does, and treats the image as hostile.
// Every path resolves inside the container's root and stays off its volumes,
// nothing from the image is executed, and only regular files of bounded size are
// read. The container's variables can name places in that root, and nothing more.
package hook

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/hook/cdihook"
	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/hook/daemons"
	"nri-nvidia-driver/internal/hook/devices"
	"nri-nvidia-driver/internal/hook/ldso"
)

const purpose = "a container runtime runs this program as a hook, and it only needs to be installed beside nri-nvidia-driver"

// An action is a subcommand whose flags are parsed.
type action func(c *container.Container) error

// subcommand declares the flags of a subcommand and returns its action, or nil if there is none of that name.
func subcommand(name string, flags *flag.FlagSet) action {
	switch name {
	case "install":
		hostTree := flags.String("tree", "", "")
		// Without it, the image's forward-compatibility libraries are not considered.
		compatFor := flags.String("cuda-compat-for", "", "")
		flags.Bool(strings.TrimLeft(layout.AllottedFlag, "-"), false, "") // it is for the plugin to see
		share := shareCommand(flags)
		return func(c *container.Container) error {
			if servedByToolkit(c) {
				return nil
			}
			return install(c, *hostTree, *compatFor, share)
		}
	case "share":
		return shareCommand(flags)
	case "create-symlinks":
		links := repeated(flags, "link")
		return func(c *container.Container) error { return cdihook.CreateSymlinks(c, *links) }
	case "update-ldcache":
		folders := repeated(flags, "folder")
		flags.String("ldconfig-path", "", "") // we run no ldconfig
		return func(c *container.Container) error {
			if complete(c, *folders) {
				return nil
			}
			return cdihook.UpdateLDCache(c, *folders)
		}
	case "enable-cuda-compat":
		dir := flags.String("cuda-compat-container-root", ldso.DefaultCompatDir, "")
		hostDriver := flags.String("host-driver-version", "", "")
		hostCUDA := flags.String("host-cuda-version", "", "")
		return func(c *container.Container) error { return cdihook.EnableCUDACompat(c, *dir, *hostDriver, *hostCUDA) }
	case "chmod":
		paths := repeated(flags, "path")
		mode := flags.String("mode", "", "")
		return func(c *container.Container) error { return cdihook.Chmod(c, *mode, *paths) }
	case "disable-device-node-modification":
		return neverFails(devices.FreezeGPUNodes)
	case "update-application-profile":
		return neverFails(devices.WriteProfile)
	}
	return nil
}

func shareCommand(flags *flag.FlagSet) action {
	stateDir := flags.String("state-dir", "", "")
	// These are NAME=HOST_DIR and PATH=HOST_PATH.
	sockets, files := repeated(flags, "daemon"), repeated(flags, "read-only")
	return neverFails(func(c *container.Container) {
		for _, pair := range *sockets {
			daemon, source, _ := strings.Cut(pair, "=")
			daemons.ShareSockets(c, *stateDir, daemon, source)
		}
		for _, pair := range *files {
			place, source, _ := strings.Cut(pair, "=")
			daemons.ShareReadOnly(c, place, source)
		}
	})
}

func neverFails(step func(c *container.Container)) action {
	return func(c *container.Container) error {
		step(c)
		return nil
	}
}

// Run carries out a command line for the container whose OCI state is on stdin.
func Run(argv []string, stdin io.Reader, stderr io.Writer) error {
	args := argv[1:]
	// "hook" is how specs call us under the name nvidia-ctk.
	for len(args) > 0 && slices.Contains([]string{"hook", "--debug", "--quiet", "-d"}, args[0]) {
		args = args[1:]
	}
	if len(args) == 0 || args[0] == "--help" || args[0] == "-h" {
		return errors.New("no subcommand; " + purpose)
	}
	switch args[0] {
	case "noop":
		return nil
	case hookcall.MemoryCommand:
		return limitMemory(args[1:], stdin)
	}
	flags := flag.NewFlagSet(args[0], flag.ContinueOnError)
	act := subcommand(args[0], flags)
	if act == nil {
		if path.Base(argv[0]) == layout.HookName {
			return fmt.Errorf("unknown subcommand %q; %s", args[0], purpose)
		}
		// Specs written for a newer nvidia-cdi-hook rely on this being no error.
		_, _ = fmt.Fprintf(stderr, "%s: skipping unknown subcommand %q\n", layout.HookName, args[0])
		state, _ := container.ReadState("", stdin)
		reportShortfall(state.ID, fmt.Sprintf("its CDI spec calls for %.100q, which our nvidia-cdi-hook does not know and has skipped; "+
			"upgrade nri-nvidia-driver, or name NVIDIA's own hook in that spec", args[0]))
		return nil
	}
	flags.SetOutput(io.Discard)
	stateFile := flags.String("container-spec", "", "")
	optional := flags.Bool(strings.TrimLeft(layout.OptionalFlag, "-"), false, "")
	if err := flags.Parse(args[1:]); err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	c, err := container.Open(*stateFile, stdin)
	if err == nil {
		defer c.WithVolumes.Close()
		if *optional {
			c.Deadline = time.Now().Add(container.OptionalTimeout)
		}
		err = c.ExplainLimit(act(c))
	}
	if err == nil || !*optional {
		return err
	}
	// The runtime shows nothing of a hook that succeeds, so the plugin reads the reason from the container.
	if c != nil {
		if root, file, done := c.Writable(layout.HookErrorFile); root != c.Image {
			defer done()
			_ = root.WriteFile(file, fmt.Appendln(nil, err), 0o444)
		}
	}
	return nil
}

// repeated declares a flag that may be given many times.
func repeated(flags *flag.FlagSet, name string) *[]string {
	var values []string
	flags.Func(name, "", func(value string) error {
		values = append(values, value)
		return nil
	})
	return &values
}
