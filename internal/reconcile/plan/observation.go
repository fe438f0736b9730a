package plan

import (
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/pkg/discover"
)

// Observation is the host at one moment, and how the last outcome's work ended.
type Observation struct {
	Driver
	Published
	// Results has an entry for each part that had work. Nil is success.
	Results map[Part]error
	// NVML is set once for each query that ends and was not stopped.
	NVML *NVMLResult
}

// Driver is what the host has of its own.
type Driver struct {
	Module    *discover.Module
	ModuleErr error
	// NoHardware is set for a host that has no NVIDIA GPU.
	NoHardware bool
	// Install is of the module's version.
	Install    *discover.Install
	InstallErr error
	// NVMLWithheld says why NVML must not be asked.
	NVMLWithheld error
}

// Published is what we and other instances have put on the host.
type Published struct {
	// Peer is set while another daemon runs, and PeerServes if that has a driver in a state directory of its own.
	Peer, PeerServes bool
	// Specs has ours, and with a module also other programs' of the same kinds.
	Specs []specdir.File
	// ForeignErr says why those of other programs could not be read.
	ForeignErr error
	// StateErr says why the state directory is closed to us, or could not be read.
	// The fields below it then mean nothing.
	StateErr error

	HookPresent, HookNoexec bool
	Generations             []Generation
	OperatorRoot            publish.OperatorRoot
	// LackedNodes are those of the module that are missing or stale, or lack their link.
	LackedNodes []discover.Node
	// OurNodes are the paths of the nodes and links that were made.
	OurNodes []string
	Answer   *publish.Answer
}

// Generation is one entry of the state directory.
type Generation struct {
	Dir string
	// Record is nil if it has none. The other fields are set only if it is of the loaded module.
	Record *publish.Generation
	Damage error
	// Exposed is set if the operator's driver root shows it whole.
	Exposed bool
	// Files compares it with Install, if there is one.
	Files       []publish.Comparison
	Shares      []discover.Share
	StaleRelays []publish.Relay
}

// NVMLResult is the end of a query.
type NVMLResult struct {
	Module *discover.Module
	Err    error
}
