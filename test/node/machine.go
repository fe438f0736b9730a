package node

import (
	"cmp"
	"os"
	"time"
)

// Machine is what a node runs on: the simulated one, an emulated one or a real one.
type Machine struct {
	// Containerd is the directory of containerd, its shim and ctr.
	Containerd string
	// Runtime and Plugin are programs.
	Runtime, Plugin string
	// Var is where images and the logs of pods are kept.
	Var string
	// Systemd runs containerd as a unit, and manages the cgroups.
	Systemd bool
	// Slowness multiplies NRI's time limits and our own patience.
	Slowness int
}

func (m Machine) allow(limit time.Duration) time.Duration { return time.Duration(m.Slowness) * limit }

func simulated(runtime string) Machine {
	machine := Machine{
		Containerd: Tools + "/containerd-" + cmp.Or(os.Getenv("TEST_CONTAINERD"), "2.2"),
		Runtime:    Tools + "/runc/runc", Plugin: Binary, Var: "/var", Slowness: 1,
	}
	if runtime != "" {
		machine.Runtime = Tools + "/conda/bin/" + runtime
	}
	return machine
}
