package inject

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

const (
	imexVariable = "NVIDIA_IMEX_CHANNELS"
	mpsVariable  = "CUDA_MPS_PIPE_DIRECTORY"
	// minMemory is what the runtime and the hook need while they share the container's limit.
	minMemory = 16 << 20
)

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
	Snapshot
	grant  grant
	policy Policy

	devices           []*cdi.Device
	chosen            map[*cdi.Device]bool
	gpus              []*discover.GPU
	notes, shortfalls []string
}

func (s *selection) serve() (*api.ContainerAdjustment, error) {
	g, driver := s.grant, s.Catalog.Driver()
	if err := s.checkRoom(); err != nil {
		return nil, err
	}
	if g.reason == ReasonNoDevice {
		return adjust(s.request, g, s.Catalog.Files(), nil), nil
	}
	err := s.addNamed(g.names)
	if err == nil && g.held {
		err = s.addHeld()
	}
	if err == nil {
		err = s.addClasses()
	}
	if err != nil {
		return nil, err
	}
	// GKE checks no requirements, so a workload that runs there today may not meet its own.
	hopeless, err := checkRequirements(s.env, driver, s.gpus)
	switch {
	case hopeless && g.allotted && g.reason != ReasonDriverRootMount:
		return nil, err
	case hopeless:
		s.fallShort(err.Error())
	case err != nil:
		s.notes = append(s.notes, err.Error())
	}
	if len(s.gpus) > 0 && !driver.UVM {
		s.fallShort(errNoUVM.Error() + ", and recreate the pod")
	}
	if len(s.gpus) > 0 && s.NoneFound != nil {
		if g.allotted {
			return nil, s.NoneFound
		}
		s.fallShort(s.NoneFound.Error())
	}
	return adjust(s.request, g, s.Catalog.Common(), s.devices), nil
}

// checkRoom finds what would keep the hook from its work, as far as the spec shows it.
func (s *selection) checkRoom() error {
	for _, volume := range s.container.GetMounts() {
		at, ours := layout.SamePlace(volume.GetDestination()), layout.SamePlace(layout.ContainerDir)
		if strings.HasPrefix(at, ours) || strings.HasPrefix(ours, at) {
			return &discover.Error{
				Cause: fmt.Sprintf("a volume is mounted at %q, and the driver needs %s", volume.GetDestination(), layout.ContainerDir),
				Fix:   "mount it elsewhere",
			}
		}
	}
	if limit := s.container.GetLinux().GetResources().GetMemory().GetLimit().GetValue(); 0 < limit && limit < minMemory {
		return &discover.Error{
			Cause: "its memory limit leaves no room for the hook that adds the driver",
			Fix:   fmt.Sprintf("raise it to %d MiB or more", minMemory>>20),
		}
	}
	return nil
}

func (s *selection) fallShort(note string) {
	s.notes, s.shortfalls = append(s.notes, note), append(s.shortfalls, note)
}

func faultOf(gpu *discover.GPU) error {
	return &discover.Error{
		Cause: fmt.Sprintf("GPU %d at %s is unusable (%s)", gpu.Index, gpu.BusID, gpu.Fault),
		Fix:   "reset it or reboot the node, and look for NVRM messages in the kernel log",
	}
}

var errNoGPU = &discover.Error{Cause: "this node has no GPU that works", Fix: "look for NVRM messages in the kernel log"}

// addAll adds a device that stands for every GPU that is not faulty.
func (s *selection) addAll(device *cdi.Device) error {
	if len(device.GPUs) == 0 {
		return errNoGPU
	}
	for _, gpu := range s.Catalog.Driver().GPUs {
		if gpu.Fault != "" && !s.chosen[device] {
			s.fallShort("all leaves one out: " + faultOf(&gpu).Error())
		}
	}
	return s.add(device)
}

func (s *selection) add(device *cdi.Device) error {
	if s.chosen[device] {
		return nil
	}
	for _, gpu := range device.GPUs {
		if gpu.Fault != "" {
			return faultOf(gpu)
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
		return s.addAll(s.Catalog.Management())
	case isGPUKind(kind) && id == "all":
		return s.addAll(s.Catalog.Device(id))
	case isGPUKind(kind):
		device = s.Catalog.Device(id)
	case kind == "nvidia.com/imex-channel":
		device = s.Catalog.Device("imex/" + id)
	}
	for _, known := range classRequests {
		if known.kind != "" && kind == known.kind && id == "all" {
			return s.addClass(known.class)
		}
	}
	if device == nil {
		return noSuchDeviceError{&discover.Error{
			Cause: fmt.Sprintf("this node has no device %.100q", name),
			Fix:   `name one that "nri-nvidia-driver discover" lists (MIG names need NVML to have answered)`,
		}}
	}
	return s.add(device)
}

// addHeld completes the GPUs that the device plugin passed as nodes.
func (s *selection) addHeld() error {
	for _, minor := range s.heldGPUs {
		device := s.Catalog.GPU(minor)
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
		named := s.Catalog.Device(name)
		return named != nil && named != s.Catalog.GPU(gpu.Node.Minor) && named != s.Catalog.Device("all") && slices.Contains(named.GPUs, gpu)
	})
	whole := false
	for _, mig := range gpu.MIG {
		first, second := holds(mig.Capabilities[0]), holds(mig.Capabilities[1])
		whole, partial = whole || (first && second), partial || first || second
		if first && second && mig.UUID == "" && len(gpu.DRM) > 0 && s.NamingMIG {
			return &discover.Error{Cause: "NVML has yet to say whether its MIG device has graphics", Fix: "the kubelet tries again in a moment"}
		}
		if device := s.Catalog.Device(mig.UUID); first && second && mig.Graphics && device != nil {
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
func (s *selection) addClasses() error {
	// To share a GPU is not to hold it.
	holder := len(s.gpus) > 0 && s.grant.reason != ReasonSharedNamespace
	allowed := func(class discover.Class) bool {
		if s.privileged || s.trusted || (holder && slices.Contains(s.policy.AllowedClasses, class)) {
			return true
		}
		note := fmt.Sprintf("device class %s is withheld; --allow-device-class=%[1]s gives it to containers that were allotted a GPU", class)
		if s.Catalog.Class(class) != nil {
			s.fallShort(note)
		} else {
			s.notes = append(s.notes, note)
		}
		return false
	}
	// The toolkit has no variable for it. CUDA uses it wherever it is there, so not even privilege brings it unasked.
	if holder && slices.Contains(s.policy.AllowedClasses, discover.ClassMPS) {
		if err := s.addClass(discover.ClassMPS); err != nil {
			return err
		}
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
	device := s.Catalog.Class(class)
	if device == nil {
		s.notes = append(s.notes, fmt.Sprintf("this node has no %s device, so none is added", class))
		return nil
	}
	for _, share := range s.Catalog.Driver().Shares {
		if share.Class != class || s.volumeOver(share.Destination) == nil {
			continue
		}
		if class != discover.ClassMPS {
			s.notes = append(s.notes, fmt.Sprintf("a volume covers %s, so the host's is not added", share.Destination))
		} else if s.env[mpsVariable] == "" {
			s.fallShort("a volume covers " + relay.MPSDir + ", so CUDA will not find MPS; set " + mpsVariable + "=" + layout.SocketDir + "/" + relay.MPS)
		}
	}
	return s.add(device)
}
