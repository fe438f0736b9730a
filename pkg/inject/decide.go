// Package inject decides what a container gets and turns that into an NRI
// adjustment. It does no I/O: containerd calls plugins under one lock, so any
// wait here would delay every container on the node.
package inject

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

// Policy is the administrator's part of a decision.
type Policy struct {
	// TrustedNamespaces may ask for any device by variable or annotation.
	TrustedNamespaces []string
	// AllowedClasses may be asked for by any container that holds a GPU. MPS is given unasked.
	AllowedClasses []discover.Class
	// SharedGPUNamespaces are patterns of [path.Match]. There the variable alone grants
	// GPUs and MIG devices, and never a device class or the management kind.
	SharedGPUNamespaces []string
	// RuntimeClassNamespaces are the same, but only for pods that name NVIDIA's RuntimeClass.
	RuntimeClassNamespaces []string
	// ServedHandlers are runtime handlers that are plain runc, whatever their names suggest.
	ServedHandlers []string
}

// Snapshot is the node's driver at one moment. The zero value has none.
type Snapshot struct {
	// Catalog is nil while there is no usable driver, and Err then says why.
	Catalog *cdi.Catalog
	Err     error
	// NamingMIG is set while NVML has yet to report the UUIDs and profiles of some MIG devices.
	NamingMIG bool
	// CUDAErr is set while CUDA would find no GPU, as NVML finds none or their fabric is not ready. An allotted container then waits, and any other is served.
	CUDAErr error
	// MissingModules has the kernel modules that are not loaded, each with the reason why it will stay so.
	// With a nil error, one is loaded when a Decision asks for it, and containers wait for that.
	MissingModules map[discover.ModuleName]error
}

// Decision is what becomes of one container.
type Decision struct {
	Reason Reason
	// Adjustment is nil if the container gets nothing.
	Adjustment *api.ContainerAdjustment
	// Err is set if the container must not be created. It holds a [*discover.Error]
	// with the cause and the fix, unless it comes from a Snapshot's Err that does not.
	Err error
	// Notes say what was asked for and not given, or may not work.
	Notes []string
	// Shortfalls deserve an Event on the pod. Those of a container that we serve are among the Notes too.
	Shortfalls []string
	// Allotted is set if it was allotted a GPU. Any other container may only have its image's variable.
	Allotted bool
	// Declines is set if it asks for the driver with no GPU.
	Declines bool
	// PodAsks is set if the request for a GPU is known to come from the pod, and not from the image.
	PodAsks bool
	// NamesClass is set if its pod is known to name NVIDIA's RuntimeClass.
	NamesClass bool
	// ControlOnly is set if it was passed the control node and no GPU's.
	ControlOnly bool
	// Modules are the kernel modules that it needs and the host has not loaded.
	Modules []discover.ModuleName
	// Holds are the GPUs and MIG devices that it was passed or is given. A privileged container that asks for all has none.
	Holds []Hold
}

// Outcome is a decision in one word.
type Outcome string

// The outcomes, as the log and the metrics name them.
const (
	// OutcomeServed has an Adjustment.
	OutcomeServed Outcome = "served"
	// OutcomeFailed has an Err.
	OutcomeFailed Outcome = "failed"
	// OutcomeDeferred has an Err too, but only until the host has loaded a module for it.
	OutcomeDeferred Outcome = "deferred"
	// OutcomeUnserved is entitled to a driver that cannot be given, and starts without. Its Notes say why.
	OutcomeUnserved Outcome = "unserved"
	// OutcomeSkipped is left unchanged.
	OutcomeSkipped Outcome = "skipped"
)

// Outcome tells what becomes of the container.
func (d Decision) Outcome() Outcome {
	switch {
	case errors.Is(d.Err, errLoading):
		return OutcomeDeferred
	case d.Err != nil:
		return OutcomeFailed
	case d.Adjustment != nil:
		return OutcomeServed
	case len(d.Notes) > 0:
		return OutcomeUnserved
	}
	return OutcomeSkipped
}

// LacksDriver is true of a container that is entitled to the driver, and whose spec has none. GKE's mount
// counts as a driver, though we would add to it. One that asks for no device mostly means to run without a GPU.
func (d Decision) LacksDriver() bool {
	return d.Outcome() != OutcomeSkipped && !d.Declines && d.Reason != ReasonDriverRootMount && d.Reason != ReasonDevicePlugin &&
		!d.LacksOnlyMemoryLimit()
}

// LacksClasses is true of a container from our device plugin whose spec lacks a device class that it would get.
func (d Decision) LacksClasses() bool {
	return d.Reason == ReasonDevicePlugin && len(d.Adjustment.GetLinux().GetDevices())+len(d.Adjustment.GetHooks().GetCreateContainer()) > 0
}

// LacksOnlyMemoryLimit is true of a container whose spec has a driver, and not the hook that bounds its GPU memory.
func (d Decision) LacksOnlyMemoryLimit() bool {
	return (d.Reason == ReasonHasDriver || d.Reason == ReasonDevicePlugin) && len(d.Adjustment.GetHooks().GetCreateRuntime()) > 0
}

var errNoSnapshot = &discover.Error{Cause: "no driver has been found yet", Fix: "try again in a moment"}

// Decide applies the rules to one container.
func Decide(policy Policy, snapshot Snapshot, pod *api.PodSandbox, container *api.Container) Decision {
	if snapshot.Catalog != nil && !isPublished(snapshot.Catalog) {
		snapshot.Catalog = nil
	}
	r := readRequest(policy, pod, container)
	g := entitle(r, snapshot.Catalog)
	decision := Decision{
		Reason: g.reason, Allotted: isAllotted(r, g), PodAsks: r.podAsks,
		NamesClass: r.namesClass, ControlOnly: r.controlOnly(),
	}
	decision.Declines = !decision.Allotted && (declines(g.names) || declines(r.visible))
	if decision.Allotted || (g.driver && !decision.Declines) {
		decision.Modules = snapshot.neededModules(r)
	}
	loading := snapshot.awaitModules(decision.Modules)
	var err error
	switch {
	case loading != nil:
		err = loading
	case decision.Allotted && snapshot.Catalog != nil && !snapshot.Catalog.Driver().UVM:
		// UVM's nodes cannot be added later, so CUDA would fail for the container's life.
		err = snapshot.lacksUVM()
	case g.reason == ReasonHasDriver && !r.foreignRuntime && !decision.Declines && r.lacksMemoryLimit():
		decision.limitMemory(r, snapshot.Catalog)
	case r.fromOurPlugin && !r.hasAllotment:
		err = errCDIOff
	case !g.driver && (!r.fromOurPlugin || snapshot.Catalog == nil):
	case snapshot.Catalog == nil:
		err = cmp.Or[error](snapshot.Err, errNoSnapshot)
	default:
		s := &selection{request: r, grant: g, allotted: decision.Allotted, Snapshot: snapshot, chosen: map[*cdi.Device]bool{}}
		if err = s.selectDevices(); err == nil {
			decision.Adjustment, decision.Notes, decision.Shortfalls = s.adjust(), s.notes, s.shortfalls
			s.addMemoryHook(decision.Adjustment)
		}
	}
	if (len(r.gpuNodes) > 0 || decision.Adjustment != nil) && snapshot.Catalog != nil {
		decision.Holds = r.holds(snapshot.Catalog, decision.Adjustment)
	}
	_, misnamed := errors.AsType[noSuchDeviceError](err)
	if err != nil && (decision.Allotted || misnamed || loading != nil) {
		decision.Err = fmt.Errorf("nri-nvidia-driver cannot serve this GPU container: %w", err)
	} else if err != nil {
		decision.Notes = []string{"starting without a driver: " + err.Error()}
	}
	return decision
}

// isPublished reports whether a catalog has the paths of both the driver's tree and the hook.
func isPublished(catalog *cdi.Catalog) bool {
	hooks := catalog.Common().Hooks
	return len(hooks) > 0 && hooks[0].Path != "" && layout.InstalledBy(hooks[0].Args) != ""
}

// noSuchDeviceError fails even a container which was allotted no GPU.
type noSuchDeviceError struct{ error }

func (e noSuchDeviceError) Unwrap() error { return e.error }
