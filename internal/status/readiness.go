package status

import (
	"cmp"
	"slices"

	"nri-nvidia-driver/internal/problem"
)

// Reason is that of the Node's GPUReady condition. It is empty on a node that is not served by design.
type Reason string

const (
	Ready          Reason = "Ready"
	SomeGPUsFaulty Reason = "SomeGPUsFaulty"
	Starting       Reason = "Starting"

	// These are the node's own trouble, unless another daemon does better there.
	NoModule       Reason = "NoModule"
	DriverUnusable Reason = "DriverUnusable"
	NoUVM          Reason = "NoUVM"
	NoHealthyGPU   Reason = "NoHealthyGPU"
	FabricNotReady Reason = "FabricNotReady"

	PluginFailing       Reason = "PluginFailing"
	RuntimeNotConnected Reason = "RuntimeNotConnected"
	DevicePluginFailing Reason = "DevicePluginFailing"
)

// Serves reports whether a new GPU pod would work.
func (r Reason) Serves() bool { return r == Ready || r == SomeGPUsFaulty }

// IsFailure is false while it is too early to tell.
func (r Reason) IsFailure() bool { return r != "" && r != Starting && !r.Serves() }

// MayPass is true of what each start, of ours or of the node's services, goes through.
func (r Reason) MayPass() bool {
	return r == Starting || r == RuntimeNotConnected || r == DevicePluginFailing
}

func (r Reason) isTheNodes() bool { return r.IsFailure() && !r.MayPass() && r != PluginFailing }

// Readiness says whether the node can run CUDA, and if not, why and what to do.
type Readiness struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

// Because makes a Readiness of an error.
func Because(reason Reason, err error) Readiness { return Readiness{reason, err.Error()} }

// readiness adds to the driver's whether containers can reach it.
func readiness(driver Driver, report Report) Readiness {
	plugin, link := cmp.Or(report.DevicePlugin, &DevicePlugin{}), report.Link
	offers := slices.ContainsFunc(plugin.Resources, func(r Resource) bool { return r.Healthy > 0 })
	if !offers && len(plugin.Notes) > 0 && driver.Readiness.Reason.Serves() {
		// The GPUs work, but another allocator or an earlier pod keeps us from offering any.
		driver.Readiness.Message += "; " + plugin.Notes[0].Error()
	}
	switch {
	case !driver.Readiness.Reason.Serves():
	case plugin.Unready == StillLooking:
		return Readiness{Starting, StillLooking}
	case plugin.Unready != "":
		return Readiness{DevicePluginFailing, plugin.Unready}
	case len(plugin.Resources) > 0, link.Connected, link.Off, link.Deferred:
	case link.Trouble == problem.Error{}:
		return Readiness{Starting, "the plugin has yet to connect to the runtime"}
	default:
		return Because(RuntimeNotConnected, &link.Trouble)
	}
	return driver.Readiness
}
