package doctor

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/discover"
)

// explainNoModule says why the main module is missing, and stays so.
func (e *exam) explainNoModule() {
	parts := problem.Of(e.outcome.Err)
	if e.outcome.Err == discover.ErrNoModule { //nolint:errorlint // one that is loading, and an idle node, have their own fix
		parts.Fix = cmp.Or(e.system.loadModules, parts.Fix)
		if obstacle := e.outcome.Modules.Missing[discover.ModuleMain]; obstacle != nil {
			parts.Cause += ", and " + problem.Of(obstacle).Cause
		} else {
			parts.Cause += ", though the first GPU container will have the host load it"
		}
	}
	e.explain("module", Fail, &parts)
}

// checkModules names what each missing part of the kernel's side costs.
func (e *exam) checkModules() {
	e.checkModule("uvm", discover.ModuleUVM, Fail, "CUDA cannot work, and containers that were allotted a GPU wait")
	e.checkModule("modeset", discover.ModuleModeset, Warn, "Vulkan and EGL may fail, and no container can drive a display")
	module := e.outcome.Module
	// A GPU in MIG mode, or with no display engine, may have none with the module too.
	if len(module.GPUs) > 0 && !e.root.Has("/sys/module/nvidia_drm", unix.S_IFDIR) && !slices.ContainsFunc(module.GPUs, func(gpu discover.GPU) bool { return gpu.DRM != nil }) {
		e.warn("drm", "nvidia_drm is not loaded, so containers have no /dev/dri nodes, which Wayland, GBM and VA-API need; CUDA does not",
			"if a workload needs those, "+e.loadFix("nvidia_drm"))
	}
	if install := e.outcome.Install; install != nil && len(module.Classes[discover.ClassNVSwitch]) > 1 && !e.system.confined &&
		!slices.ContainsFunc(e.node.Driver.Shares(install.Root), func(share discover.Share) bool { return strings.HasSuffix(share.Destination, relay.FabricManager) }) {
		e.warn("shares", "the node has NVSwitches and no socket of the fabric manager; unless that runs, CUDA fails with error 802",
			"give the host NVIDIA's fabric manager, in the driver's version")
	}
}

func (e *exam) checkModule(check string, name discover.ModuleName, status Status, cost string) {
	switch obstacle, missing := e.outcome.Modules.Missing[name]; {
	case !missing:
		e.pass(check, string(name)+" is loaded")
	case obstacle == nil:
		e.pass(check, "the host will load "+string(name)+" for the first container that needs it")
	default:
		e.explain(check, status, &problem.Error{
			Cause: string(name) + " is not loaded, so " + cost + "; " + problem.Of(obstacle).Cause, Fix: e.loadFix(string(name)),
		})
	}
}

func (e *exam) loadFix(module string) string {
	if e.system.loadMore != "" {
		return e.system.loadMore
	}
	if module == string(discover.ModuleUVM) && e.system.loadModules != "" {
		return e.system.loadModules
	}
	return "run modprobe " + module + " on the host, and list it in /etc/modules-load.d/nvidia.conf"
}
