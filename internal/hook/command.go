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

	"nri-nvidia-driver/internal/driver/layout"
)

const purpose = "a container runtime runs this program as a hook, and it only needs to be installed beside nri-nvidia-driver"

// A command declares its flags and returns what to do once they are parsed.
type command func(flags *flag.FlagSet) func(c *container) error

func lookup(name string) command {
	switch name {
	case "install":
		return installCommand
	case "share":
		return shareCommand
	case "create-symlinks":
		return createSymlinks
	case "update-ldcache":
		return updateLDCache
	case "enable-cuda-compat":
		return enableCUDACompat
	case "chmod":
		return chmod
	case "disable-device-node-modification":
		return disableDeviceNodeModification
	case "update-application-profile":
		return updateApplicationProfile
	}
	return nil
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
	declare := lookup(args[0])
	if declare == nil {
		if path.Base(argv[0]) == layout.HookName {
			return fmt.Errorf("unknown subcommand %q; %s", args[0], purpose)
		}
		// Specs written for a newer nvidia-cdi-hook rely on this being no error.
		_, _ = fmt.Fprintf(stderr, "%s: skipping unknown subcommand %q\n", layout.HookName, args[0])
		return nil
	}
	flags := flag.NewFlagSet(args[0], flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	stateFile := flags.String("container-spec", "", "")
	optional := flags.Bool(strings.TrimLeft(layout.OptionalFlag, "-"), false, "")
	action := declare(flags)
	if err := flags.Parse(args[1:]); err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	c, err := openContainer(*stateFile, stdin)
	if err == nil {
		defer c.withVolumes.Close()
		if c.optional = *optional; c.optional {
			c.deadline = time.Now().Add(optionalTime)
		}
		err = c.explainLimit(action(c))
	}
	if err == nil || !*optional {
		return err
	}
	// The runtime shows nothing of a hook that succeeds, so the plugin reads the reason from the container.
	if c != nil {
		if root, file, done := c.writable(layout.HookErrorFile); root != c.root {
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
