package inject

import (
	"slices"
	"strings"

	"nri-nvidia-driver/pkg/cdi"
)

// Reason names the rule that decided.
type Reason string

// The rules, in the order in which they are tried.
const (
	ReasonDevicePlugin     Reason = "device-plugin"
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
	ReasonRuntimeClass     Reason = "runtime-class"
	ReasonNotEntitled      Reason = "not-entitled"
	ReasonNoRequest        Reason = "no-request"
)

// grant is what a rule entitles a container to.
type grant struct {
	reason Reason
	driver bool
	// names are devices by name. held adds the GPUs whose nodes it has.
	names []string
	held  bool
	// annotated is set if the names are the annotation's, which no image can bring.
	annotated bool
}

// entitle is the table of who gets what. The first row that fits decides.
func entitle(r *request, catalog *cdi.Catalog) grant {
	switch {
	case r.fromOurPlugin:
		return grant{reason: ReasonDevicePlugin}
	case r.hasDriver:
		return grant{reason: ReasonHasDriver}
	case r.foreignRuntime:
		return grant{reason: ReasonRuntimeHandler}
	case len(r.gpuNodes) > 0 && r.mountsDriverRoot(catalog):
		// A privileged container holds every node, so its nodes select no GPU.
		return grant{reason: ReasonDriverRootMount, driver: true, held: !r.privileged}
	case len(r.annotated) > 0 && (r.privileged || r.trusted):
		return grant{reason: ReasonAnnotation, driver: true, names: r.annotated, annotated: true}
	case r.sharing != "" && namesOnlyGPUs(r.annotated) && len(r.gpuNodes)+len(r.mounted) == 0:
		// KAI's scheduler names the card so, whatever the image's variable says.
		return grant{reason: r.sharing, driver: true, names: r.annotated, annotated: true}
	case containsFold(r.visible, "void"):
		return grant{reason: ReasonVoid}
	case r.privileged && len(r.visible) > 0:
		return grant{reason: ReasonPrivileged, driver: true, names: r.visible}
	case !r.privileged && len(r.gpuNodes) > 0:
		return grant{reason: ReasonDeviceNode, driver: true, held: true}
	case len(r.mounted) > 0:
		return grant{reason: ReasonDeviceMount, driver: true, names: r.mounted}
	case r.trusted && len(r.visible) > 0:
		return grant{reason: ReasonTrustedNamespace, driver: true, names: r.visible}
	case containsFold(collapse(r.visible), "none"):
		return grant{reason: ReasonNoDevice, driver: true}
	case r.sharing != "" && namesOnlyGPUs(r.visible):
		return grant{reason: r.sharing, driver: true, names: r.visible}
	case len(r.visible) > 0 || len(r.annotated) > 0:
		return grant{reason: ReasonNotEntitled}
	}
	return grant{reason: ReasonNoRequest}
}

// mountsDriverRoot reports whether the host's driver is mounted as GKE does it.
func (r *request) mountsDriverRoot(catalog *cdi.Catalog) bool {
	return r.gkeSource != "" && catalog != nil &&
		(r.gkeSource == catalog.Driver().Root || strings.HasPrefix(catalog.Driver().NVML().Source, r.gkeSource+"/"))
}

func namesOnlyGPUs(names []string) bool {
	return len(names) > 0 && !slices.ContainsFunc(names, reachesPastGPUs)
}

// reachesPastGPUs reports whether a name stands for more than GPUs and MIG devices.
func reachesPastGPUs(name string) bool {
	kind, id := splitName(name)
	return !isGPUKind(kind) || kind == cdi.KindManagement || strings.HasPrefix(id, "imex/")
}
