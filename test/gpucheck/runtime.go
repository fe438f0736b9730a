package main

import (
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"nri-nvidia-driver/test/node"
)

// becomeRunc stands between containerd and runc. containerd gives every pod a
// CPU weight, which needs a controller that our cgroup lacks, and turning that
// on would change the machine.
func becomeRunc(args []string) error {
	return node.BecomeRuntime(bundleInside+"/bin/runc", args, func(spec *specs.Spec) { spec.Linux.Resources.CPU = nil })
}
