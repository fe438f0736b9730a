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

// request is what a container's spec and the policy say of it. Tenants control
// all of the spec but privilege, device nodes and the sources of mounts.
type request struct {
	container                       *api.Container
	privileged, trusted, namesClass bool
	// sharing is the rule by which its namespace lets it have GPUs for the asking, if there is one.
	sharing                   Reason
	hasDriver, foreignRuntime bool
	allowedClasses            []discover.Class
	// fromOurPlugin is set if our device plugin has allotted it a GPU, and hasAllotment if the runtime has applied that.
	fromOurPlugin, hasAllotment bool

	// env holds the last value of each variable that starts with NVIDIA_, and of MPS's.
	env     map[string]string
	podAsks bool
	// visible, annotated and mounted are the device names in the variable, the annotation and the mounts.
	visible, annotated, mounted []string
	gpuNodes                    []*api.LinuxDevice
	gkeSource                   string
}

func readRequest(policy Policy, pod *api.PodSandbox, container *api.Container) *request {
	r := &request{
		container:      container,
		privileged:     slices.ContainsFunc(container.GetLinux().GetResources().GetDevices(), allowsEveryDevice),
		allowedClasses: policy.AllowedClasses,
		env:            map[string]string{},
		annotated:      splitList(pod.GetAnnotations()[annotationPrefix+container.GetName()]),
	}
	handler := strings.ToLower(pod.GetRuntimeHandler())
	if !containsFold(policy.ServedHandlers, handler) {
		r.foreignRuntime = slices.ContainsFunc(foreignRuntimes, func(name string) bool { return strings.Contains(handler, name) })
	}
	r.namesClass = strings.Contains(handler, "nvidia") || hasZeroOverhead(pod)
	if namespace := pod.GetNamespace(); namespace != "" {
		r.trusted = slices.Contains(policy.TrustedNamespaces, namespace)
		if matchesAny(policy.SharedGPUNamespaces, namespace) {
			r.sharing = ReasonSharedNamespace
		} else if r.namesClass && matchesAny(policy.RuntimeClassNamespaces, namespace) {
			r.sharing = ReasonRuntimeClass
		}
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
	// A CUDA image sets the variable to all. This guess can go once NRI shows which variables are the image's.
	r.podAsks = len(r.annotated) > 0 || settings > 1 || (settings == 1 && !strings.EqualFold(r.env[VisibleDevices], "all"))
	// With its volume-mounts strategy, the device plugin sets the variable to that directory.
	if value := r.env[VisibleDevices]; value != deviceMountDir {
		r.visible = splitList(value)
	}
	for _, device := range container.GetLinux().GetDevices() {
		if device.GetType() == "c" && discover.IsGPU(device.GetMajor(), device.GetMinor()) {
			r.gpuNodes = append(r.gpuNodes, device)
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
		r.hasAllotment = r.hasAllotment || slices.Contains(hook.GetArgs(), layout.AllottedFlag)
	}
	// Not every runtime names the CDI devices, so their hooks and mounts count too.
	r.hasDriver = presence.InSpec(hooks, mountPoints) || slices.ContainsFunc(container.GetCDIDevices(), func(device *api.CDIDevice) bool {
		kind, _, _ := strings.Cut(device.GetName(), "=")
		return isGPUKind(kind)
	})
	r.fromOurPlugin = r.hasAllotment
	for key := range container.GetAnnotations() {
		r.fromOurPlugin = r.fromOurPlugin || strings.HasPrefix(key, cdi.AllottedAnnotation)
	}
	return r
}

func matchesAny(patterns []string, namespace string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, namespace)
		return matched
	})
}

// hasZeroOverhead is true of a pod of the chart's RuntimeClass. Only a class can give a pod an overhead, and
// for any, even of zero, the kubelet sets CPU shares. This mark can go once NRI shows a pod's class; v0.12.5 does not.
func hasZeroOverhead(pod *api.PodSandbox) bool {
	const fewestShares = 2
	overhead := pod.GetLinux().GetPodOverhead()
	return overhead.GetCpu().GetShares().GetValue() == fewestShares && overhead.GetCpu().GetQuota().GetValue() <= 0 &&
		overhead.GetMemory().GetLimit().GetValue() == 0
}

// controlOnly is true of a container whose device plugin has passed the control node and no GPU's.
func (r *request) controlOnly() bool {
	return !r.privileged && len(r.gpuNodes) == 0 && slices.ContainsFunc(r.container.GetLinux().GetDevices(), func(device *api.LinuxDevice) bool {
		return device.GetPath() == "/dev/nvidiactl"
	})
}

// allowsEveryDevice is true of the cgroup rule that only a privileged container has.
// This inference can go once NRI has a field for privilege; v0.12.5 has none.
func allowsEveryDevice(rule *api.LinuxDeviceCgroup) bool {
	return rule.GetAllow() && rule.GetAccess() == "rwm" && rule.GetMajor() == nil && rule.GetMinor() == nil && (rule.GetType() == "" || rule.GetType() == "a")
}

func (r *request) readMount(source, destination string) {
	id, namesDevice := strings.CutPrefix(destination, deviceMountDir+"/")
	id = strings.TrimPrefix(id, "cdi/"+cdi.KindGPU+"/")
	// A tenant can put a volume at any path, but cannot make its source /dev/null.
	if namesDevice && source == "/dev/null" && namesOneDevice(id) {
		r.mounted = append(r.mounted, id)
	}
	if destination == layout.GKEDir {
		r.gkeSource = path.Clean(source)
	}
}

// collapse reduces a list to its first "all" or "none", which stands for the whole list as in the toolkit.
func collapse(names []string) []string {
	for _, name := range names {
		if strings.EqualFold(name, "all") || strings.EqualFold(name, "none") {
			return []string{name}
		}
	}
	return names
}

// declines reports whether a list of devices asks for the driver with no GPU.
func declines(names []string) bool {
	return len(names) > 0 && !slices.ContainsFunc(collapse(names), func(name string) bool {
		kind, id := splitName(name)
		return !isGPUKind(kind) || id != "none"
	})
}

func namesOneDevice(id string) bool {
	id = strings.ToLower(id)
	numbered := strings.Trim(id, "0123456789:") == ""
	return !strings.Contains(id, "=") && (numbered || strings.HasPrefix(id, "gpu-") || strings.HasPrefix(id, "mig-") || strings.HasPrefix(id, "imex/"))
}

// volumeOver returns the innermost of the container's volumes that holds a path, or nil.
func (r *request) volumeOver(file string) (volume *api.Mount) {
	longest, resolved := 0, layout.SamePlace(file)
	for _, mount := range r.container.GetMounts() {
		dir := layout.SamePlace(mount.GetDestination())
		depth := len(dir)
		if strings.HasPrefix(dir, "/run/") {
			// As /var/run, it lies inside a volume at /var.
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
		if len(items) > maxListItems {
			break
		}
		if item := strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func splitName(name string) (kind, id string) {
	kind, id, qualified := strings.Cut(strings.ToLower(name), "=")
	if !qualified {
		return cdi.KindGPU, kind
	}
	return kind, id
}

func containsFold(names []string, wanted string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, wanted) })
}
