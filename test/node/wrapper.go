package node

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// BecomeRuntime runs an OCI runtime in this process's stead, after editing the spec of a container that it is to create.
func BecomeRuntime(runtime string, args []string, edit func(*specs.Spec)) error {
	if i := slices.Index(args, "--bundle"); i > 0 && i+1 < len(args) {
		if err := editSpec(filepath.Join(args[i+1], "config.json"), edit); err != nil {
			return err
		}
	}
	return syscall.Exec(runtime, args, os.Environ())
}

func editSpec(file string, edit func(*specs.Spec)) error {
	var spec specs.Spec
	content, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(content, &spec)
	}
	if err != nil {
		return err
	}
	edit(&spec)
	if content, err = json.Marshal(spec); err != nil {
		return err
	}
	return os.WriteFile(file, content, 0o644)
}
