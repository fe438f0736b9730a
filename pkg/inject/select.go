package inject

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/ldcache"
	"nri-nvidia-driver/internal/tree"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

const imexVariable = "NVIDIA_IMEX_CHANNELS"

// classRequests lists how the toolkit's users ask for each whole device class.
var classRequests = []struct {
	class                 discover.Class
	variable, value, kind string
}{
	{discover.ClassMIGConfig, "NVIDIA_MIG_CONFIG_DEVICES", "all", ""},
	{discover.ClassMIGMonitor, "NVIDIA_MIG_MONITOR_DEVICES", "all", ""},
	{discover.ClassNVSwitch, "NVIDIA_NVSWITCH", "enabled", "nvidia.com/nvswitch"},
	{discover.ClassInfiniBand, "NVIDIA_MOFED", "enabled", "nvidia.com/mofed"},
	{discover.ClassGDS, "NVIDIA_GDS", "enabled", "nvidia.com/gds"},
	{discover.ClassGDRCopy, "NVIDIA_GDRCOPY", "enabled", "nvidia.com/gdrcopy"},
}

// selection gathers the devices for one container.
type selection struct {
	*request
	catalog *cdi.Catalog
	devices []*cdi.Device
	chosen  map[*cdi.Device]bool
	gpus    []*discover.GPU
	notes   []string
}

func serve(policy Policy, catalog *cdi.Catalog, r *request, g grant) (*api.ContainerAdjustment, []string, error) {
	for _, needed := range []string{tree.ContainerDir, ldcache.Path} {
		if volume := r.volumeOver(needed); volume != nil {
			return nil, nil, unavailableError{&discover.Error{
				Cause: fmt.Sprintf("a volume is mounted at %q, and the driver needs %s", volume.GetDestination(), needed),
				Fix:   "mount it elsewhere",
			}}
		}
	}
	s := &selection{request: r, catalog: catalog, chosen: map[*cdi.Device]bool{}}
	err := s.addNamed(g.names)
	if err == nil && g.held {
		err = s.addHeld()
	}
	if err == nil {
		err = s.addClasses(policy)
	}
	if err != nil {
		return nil, nil, err
	}
	// GKE checks no requirements, so a workload that runs there today may not meet its own.
	err = checkRequirements(r.env, catalog.Driver(), s.gpus)
	if err != nil && g.assigned && g.reason != ReasonDriverRootMount {
		return nil, nil, err
	} else if err != nil {
		s.notes = append(s.notes, err.Error())
	}
	if !catalog.Driver().UVM {
		s.notes = append(s.notes, "CUDA will fail because the nvidia_uvm module is not loaded; load it on the host")
	}
	return adjust(r, catalog.Common(), s.devices), s.notes, nil
}

func (s *selection) add(device *cdi.Device) error {
	if s.chosen[device] {
		return nil
	}
	for _, gpu := range device.GPUs {
		if gpu.Fault != "" {
			return &discover.Error{
				Cause: fmt.Sprintf("GPU %d at %s is unusable (%s)", gpu.Index, gpu.BusID, gpu.Fault),
				Fix:   "reset it or reboot the node, and look for NVRM messages in the kernel log",
			}
		}
	}
	s.chosen[device] = true
	s.devices, s.gpus = append(s.devices, device), append(s.gpus, device.GPUs...)
	return nil
}

func (s *selection) addNamed(names []string) error {
	if len(names) > maxListItems {
		return &discover.Error{
			Cause: fmt.Sprintf("it names more devices than the limit of %d", maxListItems),
			Fix:   "name each once, or use all",
		}
	}
	// As in the toolkit, the first "all" or "none" stands for the whole list.
	if i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, "all") || strings.EqualFold(name, "none") }); i >= 0 {
		names = names[i : i+1]
	}
	for _, name := range names {
		if err := s.addOne(name); err != nil {
			return err
		}
	}
	return nil
}

func (s *selection) addOne(name string) error {
	kind, id, qualified := strings.Cut(strings.ToLower(name), "=")
	if !qualified {
		kind, id = cdi.KindGPU, kind
	}
	var device *cdi.Device
	switch {
	case isGPUKind(kind) && id == "none":
		return nil
	case kind == cdi.KindManagement && id == "all":
		device = s.catalog.Management()
	case isGPUKind(kind):
		device = s.catalog.Device(id)
	case kind == "nvidia.com/imex-channel":
		device = s.catalog.Device("imex/" + id)
	}
	for _, known := range classRequests {
		if known.kind != "" && kind == known.kind && id == "all" {
			return s.addClass(known.class)
		}
	}
	if device == nil {
		return &discover.Error{
			Cause: fmt.Sprintf("this node has no device %.100q", name),
			Fix:   `name one that "nri-nvidia-driver discover" lists (MIG names need NVML to have answered)`,
		}
	}
	return s.add(device)
}

// addHeld completes the GPUs that the device plugin passed as nodes.
func (s *selection) addHeld() error {
	for _, minor := range s.heldGPUs {
		device := s.catalog.GPU(minor)
		if device == nil {
			return &discover.Error{
				Cause: fmt.Sprintf("it holds /dev/nvidia%d, which is no GPU of the loaded driver", minor),
				Fix:   "look for NVRM messages in the kernel log, and restart the device plugin",
			}
		}
		if err := errors.Join(s.add(device), s.checkHeldMIG(device.GPUs[0])); err != nil {
			return err
		}
	}
	return nil
}

// checkHeldMIG refuses part of a MIG device. The variable cannot complete it,
// since the pod could name any instance there.
func (s *selection) checkHeldMIG(gpu *discover.GPU) error {
	holds := func(node discover.Node) bool {
		return slices.ContainsFunc(s.container.GetLinux().GetDevices(), func(held *api.LinuxDevice) bool {
			return held.GetType() == "c" && held.GetMajor() == int64(node.Major) && held.GetMinor() == int64(node.Minor)
		})
	}
	partial := gpu.MIGMode && slices.ContainsFunc(s.visible, func(name string) bool {
		named := s.catalog.Device(name)
		return named != nil && named != s.catalog.GPU(gpu.Node.Minor) && named != s.catalog.Device("all") && slices.Contains(named.GPUs, gpu)
	})
	for _, mig := range gpu.MIG {
		first, second := holds(mig.Capabilities[0]), holds(mig.Capabilities[1])
		if first && second {
			return nil
		}
		partial = partial || first || second
	}
	if partial {
		return &discover.Error{
			Cause: fmt.Sprintf("it holds only part of a MIG device of GPU %d, which needs the GPU's node "+
				"and two capability nodes", gpu.Index),
			Fix: "restart the device plugin",
		}
	}
	return nil
}

// addClasses adds the devices that reach past one GPU.
func (s *selection) addClasses(policy Policy) error {
	holder := len(s.gpus) > 0
	allowed := func(class discover.Class) bool {
		ok := s.privileged || s.trusted || (holder && slices.Contains(policy.AllowedClasses, class))
		if !ok {
			s.notes = append(s.notes, fmt.Sprintf("device class %s is withheld; --allow-device-class=%[1]s gives it to containers that hold a GPU", class))
		}
		return ok
	}
	for _, known := range classRequests {
		if strings.EqualFold(s.env[known.variable], known.value) && allowed(known.class) {
			if err := s.addClass(known.class); err != nil {
				return err
			}
		}
	}
	// "all" yields no channel in the toolkit either.
	channels := slices.DeleteFunc(splitList(s.env[imexVariable]), func(id string) bool { return strings.EqualFold(id, "all") })
	if len(channels) == 0 || !allowed(discover.ClassIMEX) {
		return nil
	}
	for i, id := range channels {
		channels[i] = "imex/" + id
	}
	return s.addNamed(channels)
}

func (s *selection) addClass(class discover.Class) error {
	if device := s.catalog.Class(class); device != nil {
		return s.add(device)
	}
	s.notes = append(s.notes, fmt.Sprintf("this node has no %s device, so none is added", class))
	return nil
}
