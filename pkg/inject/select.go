package inject

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"
	specs "tags.cncf.io/container-device-interface/specs-go"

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
	if volume := r.volumeOver(tree.ContainerDir + "/" + tree.Lib); volume != nil {
		return nil, nil, unavailableError{&discover.Error{
			Cause: fmt.Sprintf("a volume is mounted at %q, and the driver needs %s", volume.GetDestination(), tree.ContainerDir),
			Fix:   "mount it elsewhere",
		}}
	}
	if common := catalog.Common(); g.reason == ReasonNoDevice {
		// The tree comes first, and the daemons' sockets after it.
		return adjust(r, specs.ContainerEdits{Mounts: common.Mounts[:1], Hooks: common.Hooks}, nil), nil, nil
	}
	s := &selection{request: r, catalog: catalog, chosen: map[*cdi.Device]bool{}}
	err := s.addNamed(g.names)
	if err == nil && g.held {
		err = s.addHeld()
	}
	if err == nil {
		err = s.addClasses(policy, g)
	}
	if err != nil {
		return nil, nil, err
	}
	// GKE checks no requirements, so a workload that runs there today may not meet its own.
	hopeless, err := checkRequirements(r.env, catalog.Driver(), s.gpus)
	if hopeless && g.assigned && g.reason != ReasonDriverRootMount {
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
	if whole := wholeList(names); whole != "" {
		names = []string{whole}
	}
	for _, name := range names {
		if err := s.addOne(name); err != nil {
			return err
		}
	}
	return nil
}

func splitName(name string) (kind, id string) {
	kind, id, qualified := strings.Cut(strings.ToLower(name), "=")
	if !qualified {
		return cdi.KindGPU, kind
	}
	return kind, id
}

// reachesPastGPUs is false only for a name of GPUs or MIG devices.
func reachesPastGPUs(name string) bool {
	kind, id := splitName(name)
	return !isGPUKind(kind) || kind == cdi.KindManagement || strings.HasPrefix(id, "imex/")
}

func (s *selection) addOne(name string) error {
	kind, id := splitName(name)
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
		if err := errors.Join(s.add(device), s.addHeldMIG(device.GPUs[0])); err != nil {
			return err
		}
	}
	return nil
}

// addHeldMIG completes the MIG devices that the container holds, and refuses part
// of one. The variable cannot stand in for a node, since the pod could name any instance there.
func (s *selection) addHeldMIG(gpu *discover.GPU) error {
	holds := func(node discover.Node) bool {
		return slices.ContainsFunc(s.container.GetLinux().GetDevices(), func(held *api.LinuxDevice) bool {
			return held.GetType() == "c" && held.GetMajor() == int64(node.Major) && held.GetMinor() == int64(node.Minor)
		})
	}
	partial := gpu.MIGMode && slices.ContainsFunc(s.visible, func(name string) bool {
		named := s.catalog.Device(name)
		return named != nil && named != s.catalog.GPU(gpu.Node.Minor) && named != s.catalog.Device("all") && slices.Contains(named.GPUs, gpu)
	})
	whole := false
	for _, mig := range gpu.MIG {
		first, second := holds(mig.Capabilities[0]), holds(mig.Capabilities[1])
		whole, partial = whole || (first && second), partial || first || second
		if device := s.catalog.Device(mig.UUID); first && second && mig.Graphics && device != nil {
			if err := s.add(device); err != nil {
				return err
			}
		}
	}
	if partial && !whole {
		return &discover.Error{
			Cause: fmt.Sprintf("it holds only part of a MIG device of GPU %d, which needs the GPU's node "+
				"and two capability nodes", gpu.Index),
			Fix: "restart the device plugin",
		}
	}
	return nil
}

// addClasses adds the devices that reach past one GPU.
func (s *selection) addClasses(policy Policy, g grant) error {
	// To share a GPU is not to hold it.
	holder := len(s.gpus) > 0 && g.reason != ReasonSharedNamespace
	allowed := func(class discover.Class) bool {
		ok := s.privileged || s.trusted || (holder && slices.Contains(policy.AllowedClasses, class))
		if !ok {
			s.notes = append(s.notes, fmt.Sprintf("device class %s is withheld; --allow-device-class=%[1]s gives it to containers that were allotted a GPU", class))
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
