package container

// Finding the container's OCI spec and root, and reading its environment.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// Spec is what we read of a bundle's config.json.
type Spec struct {
	Root    struct{ Path string }
	Process struct {
		Env             []string
		User            struct{ UID uint32 }
		NoNewPrivileges bool
		Capabilities    struct{ Bounding []string }
	}
	Mounts []struct{ Source, Destination string }
	Linux  struct {
		Resources                  struct{ Memory struct{ Limit int64 } }
		Devices                    []Device
		MaskedPaths, ReadonlyPaths []string
	}
	// Hooks are by their stage.
	Hooks map[string][]presence.Hook
}

// Device is a node that the runtime makes.
type Device struct {
	Path, Type         string
	Major, Minor       int64
	FileMode, UID, GID *uint32
}

// Open finds the container whose OCI state is in a file, or else on stdin.
func Open(stateFile string, stdin io.Reader) (*Container, error) {
	readState := sync.OnceValues(func() (State, error) { return ReadState(stateFile, stdin) })
	dir, spec, err := findRoot(stateFile, readState)
	if err != nil {
		return nil, fmt.Errorf("cannot find the container's root: %w", err)
	}
	root, err := rootfs.Open(dir)
	if err != nil {
		return nil, err
	}
	host, hostErr := hostID("/")
	if info, err := root.Stat("/"); err != nil || hostErr != nil || info.ID() == host {
		root.Close()
		return nil, fmt.Errorf("%q is the host's root and not a container's; run this as a createContainer hook", dir)
	}
	c := New(root, elffile.Native(), spec)
	c.State = readState
	return c, nil
}

// hostID identifies a file of the host, which is in view until the runtime changes the root.
func hostID(hostPath string) (rootfs.FileID, error) {
	var stat unix.Stat_t
	err := unix.Stat(hostPath, &stat)
	return rootfs.FileID{Device: stat.Dev, Inode: stat.Ino}, err
}

// State is what a runtime tells each hook.
type State struct {
	ID, Bundle string
	PID        int
	// Root is crun's addition.
	Root string
}

// ReadState reads it from a file, or else from stdin.
func ReadState(file string, stdin io.Reader) (state State, err error) {
	if file == "" || file == "-" {
		err = decode(stdin, &state)
	} else {
		err = decodeFile(file, &state)
	}
	if err != nil || state.Bundle == "" {
		return state, errors.Join(errors.New("no OCI state with a bundle on standard input"), err)
	}
	return state, nil
}

// ReadSpec reads the bundle's config.json.
func (s State) ReadSpec() (spec Spec, err error) {
	err = decodeFile(path.Join(s.Bundle, "config.json"), &spec)
	return spec, err
}

func findRoot(stateFile string, readState func() (State, error)) (dir string, spec Spec, err error) {
	// runc starts us in the root, which containerd keeps in the bundle. It often
	// takes 10 ms to write the state, so we do not wait for that.
	if stateFile == "" && decodeFile("../config.json", &spec) == nil && isWorkingDir(spec.rootIn("..")) {
		return ".", spec, nil
	}
	state, err := readState()
	if err != nil {
		return "", Spec{}, err
	}
	spec, err = state.ReadSpec()
	if errors.Is(err, fs.ErrPermission) {
		// A user namespace may be shut out of the bundle. runc starts us in the root, and crun names it.
		return cmp.Or(state.Root, "."), spec, nil
	}
	if err == nil && spec.Root.Path == "" {
		err = errors.New("the bundle's config.json names no root")
	}
	return spec.rootIn(state.Bundle), spec, err
}

func (s *Spec) rootIn(bundle string) string {
	if path.IsAbs(s.Root.Path) {
		return s.Root.Path
	}
	return path.Join(bundle, s.Root.Path)
}

func isWorkingDir(hostPath string) bool {
	named, err := hostID(hostPath)
	here, _ := hostID(".")
	return err == nil && named == here
}

func decode[T any](reader io.Reader, into *T) error {
	return json.NewDecoder(io.LimitReader(reader, maxRuntimeJSON)).Decode(into)
}

func decodeFile[T any](name string, into *T) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return decode(file, into)
}

// Getenv returns the last value of one of the container's variables. Those are the pod's and
// the image's: the hook cannot see what an entry point sets later.
func (c *Container) Getenv(name string) string { return c.Spec.Getenv(name) }

// Getenv returns the last value of a variable.
func (s *Spec) Getenv(name string) string {
	for _, setting := range slices.Backward(s.Process.Env) {
		if key, value, _ := strings.Cut(setting, "="); key == name {
			return value
		}
	}
	return ""
}

// EnvPaths returns the absolute paths in one of the container's variables. It
// leaves out those that would not fit on one line of ld.so.conf.
func (c *Container) EnvPaths(variable string) (unsafePaths []string) {
	list := c.Getenv(variable)
	if strings.Count(list, ":") >= maxEnvPaths {
		c.RecordLimit(fmt.Errorf("%s is %w of %d paths", variable, rootfs.ErrLimit, maxEnvPaths))
		return nil
	}
	for item := range strings.SplitSeq(list, ":") {
		if path.IsAbs(item) && len(item) <= MaxPathLength && !strings.ContainsAny(item, "\x00\n\r#=") {
			unsafePaths = append(unsafePaths, path.Clean(item))
		}
	}
	return unsafePaths
}
