package inject

import (
	"slices"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

// withMemoryLimit adds the hook that bounds a container's memory on its GPUs, if it asks for that and has no such hook.
// The adjustment may be nil.
func (r *request) withMemoryLimit(adjustment *api.ContainerAdjustment, catalog *cdi.Catalog, gpus []*discover.GPU) *api.ContainerAdjustment {
	asks := r.env[hookcall.LimitVariable] != "" || r.env[hookcall.RequestVariable] != ""
	if !asks || len(gpus) == 0 || slices.ContainsFunc(r.container.GetHooks().GetCreateRuntime(), func(hook *api.Hook) bool {
		return slices.Contains(hook.GetArgs(), hookcall.MemoryCommand)
	}) {
		return adjustment
	}
	if adjustment == nil {
		adjustment = &api.ContainerAdjustment{}
	}
	hook := catalog.MemoryHook(gpus...)
	adjustment.AddHooks(&api.Hooks{CreateRuntime: []*api.Hook{{Path: hook.Path, Args: hook.Args, Env: hook.Env, Timeout: api.Int(hook.Timeout)}}})
	return adjustment
}

// heldGPUs returns those whose nodes the container has.
func (r *request) heldGPUs(catalog *cdi.Catalog) (gpus []*discover.GPU) {
	for _, node := range r.gpuNodes {
		if device := catalog.GPU(uint32(node.GetMinor())); device != nil {
			gpus = append(gpus, device.GPUs...)
		}
	}
	return gpus
}
