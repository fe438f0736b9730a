package plan

import (
	"errors"

	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/reconcile/modprobe"
	"nri-nvidia-driver/pkg/discover"
)

// Observation is the host at one moment, and how the last outcome's work ended.
type Observation struct {
	Driver
	Published
	// Results has an entry for each part that had work. Nil is success.
	Results map[Part]error
	// NVML is how far that has got. Module has all that it has said.
	NVML    nvml.Status
	Modules modprobe.Status
	// FabricErr is set while the GPUs wait for the fabric manager.
	FabricErr error
}

// Driver is what the host has of its own.
type Driver struct {
	Module    *discover.Module
	ModuleErr error
	// Idle is set on a node that is not served by design. ModuleErr then says why.
	Idle bool
	// Modprobe would load the modules that are missing.
	Modprobe discover.Modprobe
	// Install is of the module's version.
	Install    *discover.Install
	InstallErr error
	// NVMLWithheld says why NVML must not be asked.
	NVMLWithheld error
	// LogErr says why the kernel's log cannot be read.
	LogErr error
	// Writer is set unless another daemon is elected to replace what all of them share.
	Writer bool
	// PeerAllots is set if another daemon is elected as the device plugin.
	PeerAllots bool
}

// IsKnown is false if the host could not be read, which says nothing of the module.
func (d Driver) IsKnown() bool {
	return d.Module != nil || errors.Is(d.ModuleErr, discover.ErrNoModule)
}

// InTransit reports whether the main module is being loaded or unloaded.
func (d Driver) InTransit() bool {
	return d.Module == nil && !d.Idle && d.ModuleErr != discover.ErrNoModule //nolint:errorlint // the errors for those two states also match ErrNoModule
}

// Published is what we and other daemons have put on the host.
type Published struct {
	// Specs has ours, and with a module also other programs' of the same kinds.
	Specs []specdir.File
	// ForeignErr says why those of other programs could not be read.
	ForeignErr error
	// StateErr says why the state directory is closed to us, or could not be read.
	// The fields below it then mean nothing.
	StateErr error

	Hook         publish.HookState
	HookNoexec   bool
	Generations  []Generation
	OperatorRoot publish.OperatorRoot
	// MissingNodes are those of the module that are missing or stale, or lack their link.
	MissingNodes []discover.Node
	// OurNodes are the paths of the nodes and links that were made.
	OurNodes []string
}

// Generation is one entry of the state directory.
type Generation struct {
	Dir string
	// Record is nil if it has none.
	Record *publish.Generation
	// Usable is set if it is whole, and of this load of the module. The fields below need that.
	Usable, Outdated bool
	// Exposed is set if the operator's driver root shows it whole.
	Exposed bool
	// Superseded is set if the host has newer files, and FilesErr if those no longer fit the module.
	Superseded bool
	FilesErr   error
	// HostHasIt is set if no files are found, though the host still has those that it was made of.
	HostHasIt   bool
	Shares      []discover.Share
	StaleRelays []publish.Relay
}
