package node

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// withoutShares is a copy of this program that stands before runc. containerd gives every sandbox CPU
// shares, and the kubelet has memory settings, which runc cannot apply where those controllers are left to cgroup v1.
const withoutShares = "/tmp/runc-without-shares"

func init() {
	if os.Args[0] == withoutShares {
		check(BecomeRuntime(withoutShares+".next", os.Args, func(spec *specs.Spec) {
			spec.Linux.Resources = &specs.LinuxResources{Devices: spec.Linux.Resources.Devices}
		}))
	}
}

// BecomeRuntime runs an OCI runtime in this process's stead, after editing the spec of a container that it is to create.
func BecomeRuntime(runtime string, args []string, edit func(*specs.Spec)) error {
	if err := editFlagged(args, "--bundle", "config.json", edit); err != nil {
		return err
	}
	return syscall.Exec(runtime, args, os.Environ())
}

// editFlagged edits the file that a flag names, or the given one in the directory that it names.
func editFlagged[T specs.Spec | specs.Process](args []string, flag, name string, edit func(*T)) error {
	i := slices.Index(args, flag)
	if i <= 0 || i+1 == len(args) {
		return nil
	}
	var spec T
	file := filepath.Join(args[i+1], name)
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
