package inject

import (
	"slices"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

func (r *request) hasMemoryHook() bool {
	return slices.ContainsFunc(r.container.GetHooks().GetCreateRuntime(), func(hook *api.Hook) bool {
		return slices.Contains(hook.GetArgs(), hookcall.MemoryCommand)
	})
}

// lacksMemoryLimit reports whether the container asks for one, and has no hook that applies it.
func (r *request) lacksMemoryLimit() bool {
	return (r.env[hookcall.LimitVariable] != "" || r.env[hookcall.RequestVariable] != "") && !r.hasMemoryHook()
}

// addMemoryHook adds the hook where it may have work. A later NRI plugin may yet set the variables.
func (s *selection) addMemoryHook(adjustment *api.ContainerAdjustment) {
	gpus := s.gpus
	if len(gpus) == 0 && s.reason == ReasonDriverRootMount {
		gpus = s.heldGPUs(s.Catalog)
	}
	if len(gpus) > 0 && (s.lacksMemoryLimit() || (s.Catalog.CanLimitMemory() && !s.hasMemoryHook())) {
		adjustment.AddHooks(memoryHook(s.Catalog, gpus))
	}
}

// limitMemory serves a container that has its driver from a spec with no such hook, as a DRA driver's is.
func (d *Decision) limitMemory(r *request, catalog *cdi.Catalog) {
	if catalog == nil {
		d.Shortfalls = []string{hookcall.NotEnforced + "the plugin had no driver when it was created; recreate the pod"}
	} else if gpus := r.heldGPUs(catalog); len(gpus) > 0 {
		d.Adjustment = &api.ContainerAdjustment{Hooks: memoryHook(catalog, gpus)}
	}
}

func memoryHook(catalog *cdi.Catalog, gpus []*discover.GPU) *api.Hooks {
	hook := catalog.MemoryHook(gpus...)
	return &api.Hooks{CreateRuntime: []*api.Hook{{Path: hook.Path, Args: hook.Args, Env: hook.Env, Timeout: api.Int(hook.Timeout)}}}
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
