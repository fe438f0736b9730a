package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// becomeRunc stands between containerd and runc. containerd gives every pod a
// CPU weight, which needs a controller that our cgroup lacks, and turning that
// on would change the machine.
func becomeRunc(args []string) error {
	if i := slices.Index(args, "--bundle"); i > 0 && i+1 < len(args) {
		if err := dropCPUSettings(filepath.Join(args[i+1], "config.json")); err != nil {
			return err
		}
	}
	return syscall.Exec(bundleInside+"/bin/runc", args, os.Environ())
}

func dropCPUSettings(file string) error {
	var spec specs.Spec
	content, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(content, &spec)
	}
	if err != nil || spec.Linux.Resources.CPU == nil {
		return err
	}
	spec.Linux.Resources.CPU = nil
	if content, err = json.Marshal(spec); err != nil {
		return err
	}
	return os.WriteFile(file, content, 0o644)
}
