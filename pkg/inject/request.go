package inject

import (
	"path"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

// VisibleDevices is the variable by which a container asks for GPUs.
const VisibleDevices = "NVIDIA_VISIBLE_DEVICES"

const (
	annotationPrefix = "nvidia.cdi.k8s.io/container."
	deviceMountDir   = "/var/run/nvidia-container-devices"

	// maxListItems bounds a list of devices. A node with 32 GPUs has 224 MIG devices.
	maxListItems = 4096
)

// foreignRuntimes are parts of the names of runtime handlers that bring a
// driver themselves, or whose containers do not run on the host's kernel.
var foreignRuntimes = []string{"nvidia", "kata", "runsc", "gvisor", "firecracker", "kuasar"}

// request is what a container's spec says. Tenants control all of it but
// privileged, trusted, shared, device nodes and the sources of mounts.
type request struct {
	container                   *api.Container
	privileged, trusted, shared bool
	hasDriver, foreignRuntime   bool

	// env holds the last value of each variable that starts with NVIDIA_, and of MPS's.
	env           map[string]string
	void, podAsks bool
	// visible, annotated and mounted are device names from those three sources.
	visible, annotated, mounted []string
	heldGPUs                    []uint32
	// passedGPU is set if one of those nodes was passed to it, and not just included in its privilege.
	passedGPU bool
	gkeSource string
}

func readRequest(pod *api.PodSandbox, container *api.Container) *request {
	handler := strings.ToLower(pod.GetRuntimeHandler())
	r := &request{
		container:      container,
		env:            map[string]string{},
		annotated:      splitList(pod.GetAnnotations()[annotationPrefix+container.GetName()]),
		foreignRuntime: slices.ContainsFunc(foreignRuntimes, func(name string) bool { return strings.Contains(handler, name) }),
		// NRI has no flag for it. Only a privileged container may use every device.
		privileged: slices.ContainsFunc(container.GetLinux().GetResources().GetDevices(), func(rule *api.LinuxDeviceCgroup) bool {
			return rule.GetAllow() && rule.GetAccess() == "rwm" && rule.GetMajor() == nil && rule.GetMinor() == nil && (rule.GetType() == "" || rule.GetType() == "a")
		}),
		hasDriver: slices.ContainsFunc(container.GetCDIDevices(), func(device *api.CDIDevice) bool {
			kind, _, _ := strings.Cut(device.GetName(), "=")
			return isGPUKind(kind)
		}),
	}
	settings := 0
	for _, variable := range container.GetEnv() {
		if strings.HasPrefix(variable, VisibleDevices+"=") {
			settings++
		}
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NVIDIA_") || name == mpsVariable {
			r.env[name] = strings.TrimSpace(value)
		}
	}
	// A CUDA image sets the variable to all, and NRI does not show whose it is.
	r.podAsks = len(r.annotated) > 0 || settings > 1 || (settings == 1 && !strings.EqualFold(r.env[VisibleDevices], "all"))
	// With its volume-mounts strategy, the device plugin sets the variable to that directory.
	if value := r.env[VisibleDevices]; value != deviceMountDir {
		r.visible = splitList(value)
		r.void = slices.ContainsFunc(r.visible, func(name string) bool { return strings.EqualFold(name, "void") })
	}
	listed := map[string]bool{}
	for _, device := range container.GetLinux().GetDevices() {
		if device.GetType() == "c" && discover.IsGPU(device.GetMajor(), device.GetMinor()) {
			// In a privileged container, containerd lists such a node twice, and CRI-O gives it a rule of its own.
			r.passedGPU = r.passedGPU || !r.privileged || listed[device.GetPath()] || hasOwnRule(container, device)
			r.heldGPUs, listed[device.GetPath()] = append(r.heldGPUs, uint32(device.GetMinor())), true
		}
	}
	var mountPoints []string
	for _, mount := range container.GetMounts() {
		r.readMount(mount.GetSource(), path.Clean(mount.GetDestination()))
		mountPoints = append(mountPoints, mount.GetDestination())
	}
	var hooks []presence.Hook
	for _, hook := range container.GetHooks().GetCreateContainer() {
		hooks = append(hooks, presence.Hook{Path: hook.GetPath(), Args: hook.GetArgs()})
	}
	// Not every runtime names the CDI devices.
	r.hasDriver = r.hasDriver || presence.InSpec(hooks, mountPoints)
	return r
}

func hasOwnRule(container *api.Container, device *api.LinuxDevice) bool {
	return slices.ContainsFunc(container.GetLinux().GetResources().GetDevices(), func(rule *api.LinuxDeviceCgroup) bool {
		return rule.GetAllow() && rule.GetMajor().GetValue() == device.GetMajor() && rule.GetMinor() != nil && rule.GetMinor().GetValue() == device.GetMinor()
	})
}

func (r *request) readMount(source, destination string) {
	id, namesDevice := strings.CutPrefix(destination, deviceMountDir+"/")
	switch {
	case namesDevice:
		// A tenant can put a volume at any path, but cannot make its source /dev/null.
		if id = strings.TrimPrefix(id, "cdi/"+cdi.KindGPU+"/"); source == "/dev/null" && namesOneDevice(id) {
			r.mounted = append(r.mounted, id)
		}
	case destination == layout.GKEDir:
		r.gkeSource = path.Clean(source)
	}
}

// wholeList returns the first "all" or "none", which stands for the whole list as in the toolkit.
func wholeList(names []string) string {
	for _, name := range names {
		if strings.EqualFold(name, "all") || strings.EqualFold(name, "none") {
			return name
		}
	}
	return ""
}

// declines reports whether a list of devices asks for the driver with no GPU.
func declines(names []string) bool {
	if whole := wholeList(names); whole != "" {
		names = []string{whole}
	}
	return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool {
		kind, id := splitName(name)
		return !isGPUKind(kind) || id != "none"
	})
}

func namesOneDevice(id string) bool {
	id = strings.ToLower(id)
	numbered := strings.Trim(id, "0123456789:") == ""
	return !strings.Contains(id, "=") && (numbered || strings.HasPrefix(id, "gpu-") || strings.HasPrefix(id, "mig-") || strings.HasPrefix(id, "imex/"))
}

// mountsDriverRoot reports whether the host's driver is mounted as GKE does it.
func (r *request) mountsDriverRoot(catalog *cdi.Catalog) bool {
	return r.gkeSource != "" && catalog != nil &&
		(r.gkeSource == catalog.Driver().Root || strings.HasPrefix(catalog.Driver().NVML().Source, r.gkeSource+"/"))
}

// volumeOver returns the innermost of the container's volumes that holds a path, or nil.
func (r *request) volumeOver(file string) (volume *api.Mount) {
	longest, resolved := 0, layout.SamePlace(file)
	for _, mount := range r.container.GetMounts() {
		dir := layout.SamePlace(mount.GetDestination())
		depth := len(dir)
		if strings.HasPrefix(dir, "/run/") {
			// Its other spelling lies inside a volume at /var.
			depth += len("/var")
		}
		if (strings.HasPrefix(file, dir) || strings.HasPrefix(resolved, dir)) && depth > longest && path.IsAbs(mount.GetSource()) {
			volume, longest = mount, depth
		}
	}
	return volume
}

// isGPUKind accepts nvidia.com/gpu and its variants, such as runtime.nvidia.com/gpu.
func isGPUKind(kind string) bool {
	return kind == cdi.KindGPU || strings.HasSuffix(kind, "."+cdi.KindGPU)
}

// splitList splits at commas and drops blanks. It stops one item past the limit.
func splitList(list string) []string {
	var items []string
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item != "" {
			if items = append(items, item); len(items) > maxListItems {
				break
			}
		}
	}
	return items
}
