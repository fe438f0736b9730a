// Package inject decides what a container gets and turns that into an NRI
// adjustment. It does no I/O: containerd calls plugins under one lock, so any
// wait here would delay every container on the node.
package inject

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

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
	// ServedHandlers are runtime handlers that are plain runc, whatever their names suggest.
	ServedHandlers []string
}

// apply adds to a request what the administrator says of its pod.
func (p Policy) apply(r *request, pod *api.PodSandbox) {
	if namespace := pod.GetNamespace(); namespace != "" {
		r.trusted = slices.Contains(p.TrustedNamespaces, namespace)
		r.shared = slices.ContainsFunc(p.SharedGPUNamespaces, func(pattern string) bool {
			matched, _ := path.Match(pattern, namespace)
			return matched
		})
	}
	if slices.ContainsFunc(p.ServedHandlers, func(name string) bool { return strings.EqualFold(name, pod.GetRuntimeHandler()) }) {
		r.foreignRuntime = false
	}
}

// Snapshot is the node's driver at one moment. The zero value has none.
type Snapshot struct {
	// Catalog is nil while there is no usable driver, and Err then says why.
	Catalog *cdi.Catalog
	Err     error
	// NamingMIG is set while NVML is about to say what some MIG devices are.
	NamingMIG bool
	// NoneFound is set while NVML finds none of the GPUs. An allotted container then waits, and any other may try for itself.
	NoneFound error
}

// Reason names the rule that decided.
type Reason string

// The rules, in the order in which they are tried.
const (
	ReasonHasDriver        Reason = "has-driver"
	ReasonRuntimeHandler   Reason = "runtime-handler"
	ReasonDriverRootMount  Reason = "driver-root-mount"
	ReasonAnnotation       Reason = "annotation"
	ReasonVoid             Reason = "void"
	ReasonPrivileged       Reason = "privileged"
	ReasonDeviceNode       Reason = "device-node"
	ReasonDeviceMount      Reason = "device-mount"
	ReasonTrustedNamespace Reason = "trusted-namespace"
	ReasonNoDevice         Reason = "no-device"
	ReasonSharedNamespace  Reason = "shared-namespace"
	ReasonNotEntitled      Reason = "not-entitled"
	ReasonNoRequest        Reason = "no-request"
)

// Decision is what becomes of one container.
type Decision struct {
	Reason Reason
	// Adjustment is nil if the container gets nothing.
	Adjustment *api.ContainerAdjustment
	// Err is set if the container must not be created. It holds a [*discover.Error]
	// with the cause and the fix, unless it comes from a Snapshot's Err that does not.
	Err error
	// Notes tell what was asked for and not given, or may not work.
	Notes []string
	// Shortfalls are those of the Notes that its pod should be told.
	Shortfalls []string
	// Allotted is set if somebody gave it a GPU. Any other may just have its image's variable, and work without.
	Allotted bool
	// Declines is set if it asks for the driver with no GPU.
	Declines bool
	// PodAsks is set if it is certainly its pod that asks for a GPU, and not just its image.
	PodAsks bool
}

// Outcome sums a decision up.
type Outcome string

// The outcomes, as the log and the metrics name them.
const (
	// OutcomeServed has an Adjustment.
	OutcomeServed Outcome = "served"
	// OutcomeFailed has an Err.
	OutcomeFailed Outcome = "failed"
	// OutcomeUnserved is entitled to a driver that cannot be given, and starts without. Its Notes say why.
	OutcomeUnserved Outcome = "unserved"
	// OutcomeSkipped is none of our business.
	OutcomeSkipped Outcome = "skipped"
)

// Outcome tells what becomes of the container.
func (d Decision) Outcome() Outcome {
	switch {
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
	return d.Outcome() != OutcomeSkipped && !d.Declines && d.Reason != ReasonDriverRootMount
}

var errNoSnapshot = &discover.Error{Cause: "no driver has been found yet", Fix: "try again in a moment"}

var errNoUVM = &discover.Error{
	Cause: "CUDA cannot work, as the nvidia_uvm module is not loaded",
	Fix:   "load it on the host",
}

// grant is what a rule entitles a container to.
type grant struct {
	reason Reason
	driver bool
	// names are devices by name; held adds the GPUs whose nodes it has.
	names    []string
	held     bool
	allotted bool
}

// Decide applies the rules to one container.
func Decide(policy Policy, snapshot Snapshot, pod *api.PodSandbox, container *api.Container) Decision {
	if snapshot.Catalog != nil && !isPublished(snapshot.Catalog) {
		snapshot.Catalog = nil
	}
	r := readRequest(pod, container)
	policy.apply(r, pod)
	g := entitle(r, snapshot.Catalog)
	decision := Decision{Reason: g.reason, Allotted: g.allotted, Declines: !g.allotted && (declines(g.names) || declines(r.visible)), PodAsks: r.podAsks}
	var err error
	switch {
	case g.allotted && snapshot.Catalog != nil && !snapshot.Catalog.Driver().UVM:
		// Its nodes cannot be added later, so CUDA would fail for the container's life.
		err = errNoUVM
	case !g.driver:
	case snapshot.Catalog == nil:
		err = cmp.Or[error](snapshot.Err, errNoSnapshot)
	default:
		s := &selection{request: r, grant: g, policy: policy, Snapshot: snapshot, chosen: map[*cdi.Device]bool{}}
		if decision.Adjustment, err = s.serve(); err == nil {
			decision.Notes, decision.Shortfalls = s.notes, s.shortfalls
		}
	}
	if _, misnamed := errors.AsType[noSuchDeviceError](err); err != nil && (g.allotted || misnamed) {
		decision.Err = fmt.Errorf("nri-nvidia-driver cannot serve this GPU container: %w", err)
	} else if err != nil {
		decision.Notes = []string{"starting without a driver: " + err.Error()}
	}
	return decision
}

// isPublished is false for the zero catalog, and for one that lacks its tree's path or its hook's.
func isPublished(catalog *cdi.Catalog) bool {
	hooks := catalog.Common().Hooks
	return len(hooks) > 0 && hooks[0].Path != "" && layout.InstalledBy(hooks[0].Args) != ""
}

// noSuchDeviceError is the only error that fails a container which was allotted no GPU.
type noSuchDeviceError struct{ error }

func (e noSuchDeviceError) Unwrap() error { return e.error }

// entitle is the table of who gets what. The first row that fits decides.
func entitle(r *request, catalog *cdi.Catalog) grant {
	switch {
	case r.hasDriver:
		return grant{reason: ReasonHasDriver, allotted: r.passedGPU && !r.foreignRuntime && !IsOptional(r.container)}
	case r.foreignRuntime:
		return grant{reason: ReasonRuntimeHandler}
	case len(r.heldGPUs) > 0 && r.mountsDriverRoot(catalog):
		// A privileged container holds every node.
		return grant{reason: ReasonDriverRootMount, driver: true, held: !r.privileged, allotted: r.passedGPU}
	case len(r.annotated) > 0 && (r.privileged || r.trusted):
		return grant{reason: ReasonAnnotation, driver: true, names: r.annotated, allotted: !declines(r.annotated)}
	case r.void:
		return grant{reason: ReasonVoid}
	case r.privileged && len(r.visible) > 0:
		return grant{reason: ReasonPrivileged, driver: true, names: r.visible, allotted: (r.passedGPU || r.mounted != nil) && !declines(r.visible)}
	case !r.privileged && len(r.heldGPUs) > 0:
		return grant{reason: ReasonDeviceNode, driver: true, held: true, allotted: true}
	case len(r.mounted) > 0:
		return grant{reason: ReasonDeviceMount, driver: true, names: r.mounted, allotted: true}
	case r.trusted && len(r.visible) > 0:
		return grant{reason: ReasonTrustedNamespace, driver: true, names: r.visible}
	case strings.EqualFold(wholeList(r.visible), "none"):
		return grant{reason: ReasonNoDevice, driver: true}
	case r.shared && len(r.visible) > 0 && !slices.ContainsFunc(r.visible, reachesPastGPUs):
		return grant{reason: ReasonSharedNamespace, driver: true, names: r.visible}
	case len(r.visible) > 0 || len(r.annotated) > 0:
		return grant{reason: ReasonNotEntitled}
	}
	return grant{reason: ReasonNoRequest}
}
