package hook

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const maxRuntimeJSON = 32 << 20

func openContainer(stateFile string, stdin io.Reader) (*container, error) {
	dir, config, err := findRoot(stateFile, stdin)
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
	c := newContainer(root, elffile.Native())
	c.spec = config
	return c, nil
}

// hostID identifies a file of the host, which is in view until the runtime changes the root.
func hostID(hostPath string) (rootfs.FileID, error) {
	var stat unix.Stat_t
	err := unix.Stat(hostPath, &stat)
	return rootfs.FileID{Device: stat.Dev, Inode: stat.Ino}, err
}

func findRoot(stateFile string, stdin io.Reader) (dir string, config spec, err error) {
	// runc starts us in the root, which containerd keeps in the bundle. It often
	// takes 10 ms to write the state, so that is not awaited.
	if stateFile == "" && decodeFile("../config.json", &config) == nil && isWorkingDir(config.Root.Path) {
		return ".", config, nil
	}
	config = spec{}
	var state struct {
		Bundle string `json:"bundle"`
		// Root is crun's addition.
		Root string `json:"root"`
	}
	if stateFile == "" || stateFile == "-" {
		err = decode(stdin, &state)
	} else {
		err = decodeFile(stateFile, &state)
	}
	if err != nil || state.Bundle == "" {
		return "", config, errors.Join(errors.New("no OCI state with a bundle on standard input"), err)
	}
	switch err := decodeFile(path.Join(state.Bundle, "config.json"), &config); {
	case err != nil:
		// runc starts us in the root, and crun names it, relative to where it starts us.
		return cmp.Or(state.Root, "."), config, ignoreDenial(err)
	case config.Root.Path == "":
		return "", config, errors.New("the bundle's config.json names no root")
	case path.IsAbs(config.Root.Path):
		return config.Root.Path, config, nil
	}
	return path.Join(state.Bundle, config.Root.Path), config, nil
}

// ignoreDenial lets a user namespace that is shut out of the bundle do without the spec.
func ignoreDenial(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// isWorkingDir takes a root's path as the bundle above the working directory has it.
func isWorkingDir(root string) bool {
	if !path.IsAbs(root) {
		root = path.Join("..", root)
	}
	named, err := hostID(root)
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
