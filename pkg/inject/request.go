package inject

import (
	"path"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/tree"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

const (
	visibleVariable  = "NVIDIA_VISIBLE_DEVICES"
	annotationPrefix = "nvidia.cdi.k8s.io/container."
	deviceMountDir   = "/var/run/nvidia-container-devices"
	gkeDriverDir     = "/usr/local/nvidia"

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
	hasDriver                   bool
	foreignRuntime              bool

	// env holds the last value of each variable that starts with NVIDIA_.
	env  map[string]string
	void bool
	// visible, annotated and mounted are device names from those three sources.
	visible, annotated, mounted []string
	heldGPUs                    []uint32
	gkeSource                   string
	mountsLibrary               bool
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
	for _, variable := range container.GetEnv() {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NVIDIA_") {
			r.env[name] = strings.TrimSpace(value)
		}
	}
	// With its volume-mounts strategy, the device plugin sets the variable to that directory.
	if value := r.env[visibleVariable]; value != deviceMountDir {
		r.visible = splitList(value)
		r.void = slices.ContainsFunc(r.visible, func(name string) bool { return strings.EqualFold(name, "void") })
	}
	for _, device := range container.GetLinux().GetDevices() {
		if device.GetType() == "c" && discover.IsGPU(device.GetMajor(), device.GetMinor()) {
			r.heldGPUs = append(r.heldGPUs, uint32(device.GetMinor()))
		}
	}
	for _, mount := range container.GetMounts() {
		r.readMount(mount.GetSource(), path.Clean(mount.GetDestination()))
	}
	// A library alone was mounted by hand, and is only a part of a driver.
	r.hasDriver = r.hasDriver || (r.mountsLibrary && hasToolkitHook(container.GetHooks()))
	return r
}

func (r *request) readMount(source, destination string) {
	name := path.Base(destination)
	id, namesDevice := strings.CutPrefix(destination, deviceMountDir+"/")
	switch {
	case namesDevice:
		// A tenant can put a volume at any path, but cannot make its source /dev/null.
		if id = strings.TrimPrefix(id, "cdi/"+cdi.KindGPU+"/"); source == "/dev/null" && namesOneDevice(id) {
			r.mounted = append(r.mounted, id)
		}
	case destination == gkeDriverDir:
		r.gkeSource = path.Clean(source)
	case destination == tree.ContainerDir:
		r.hasDriver = r.hasDriver || path.Base(path.Dir(path.Dir(source))) == tree.Generations
	case tree.IsCoreLibrary(name):
		r.mountsLibrary = true
	}
}

// hasToolkitHook finds what a CDI spec of NVIDIA's leaves in a container, as not every runtime names the CDI devices.
func hasToolkitHook(hooks *api.Hooks) bool {
	return slices.ContainsFunc(hooks.GetCreateContainer(), func(hook *api.Hook) bool { return tree.IsToolkitHook(hook.GetArgs()) })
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

// volumeOver returns the innermost of the container's own mounts that holds a path, or nil.
func (r *request) volumeOver(file string) (volume *api.Mount) {
	longest, resolved := 0, samePlace(file)
	for _, mount := range r.container.GetMounts() {
		dir := samePlace(mount.GetDestination())
		depth := len(dir)
		if strings.HasPrefix(dir, "/run/") {
			// Its other spelling lies inside a volume at /var.
			depth += len("/var")
		}
		if (strings.HasPrefix(file, dir) || strings.HasPrefix(resolved, dir)) && depth > longest {
			volume, longest = mount, depth
		}
	}
	return volume
}

// samePlace spells a path with a final slash, and /var/run as the /run that it links to.
func samePlace(file string) string {
	file = path.Clean(file) + "/"
	if rest, ok := strings.CutPrefix(file, "/var/run/"); ok {
		return "/run/" + rest
	}
	return file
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
