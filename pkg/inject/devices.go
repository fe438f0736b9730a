package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/containerd/nri/pkg/api"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

// minMemory is what the runtime and the hook need while they share the container's limit.
const minMemory = 16 << 20

// selection gathers the devices for one container.
type selection struct {
	*request
	grant
	Snapshot
	allotted bool

	chosen            map[*cdi.Device]bool
	edits             specs.ContainerEdits
	gpus              []*discover.GPU
	notes, shortfalls []string
}

// selectDevices fills in the edits, or returns why the container cannot be served.
func (s *selection) selectDevices() error {
	if s.reason == ReasonNoDevice {
		s.edits = s.Catalog.Files()
		return s.checkRoom()
	}
	if s.fromOurPlugin {
		s.gpus = s.allottedGPUs(s.Catalog)
	} else {
		s.add(&cdi.Device{Edits: s.Catalog.Common()})
	}
	if err := cmp.Or(s.checkRoom(), s.addNamed(s.names), s.addHeld(), s.addClasses()); err != nil {
		return err
	}
	fatal, err := checkRequirements(s.env, s.Catalog.Driver(), s.gpus)
	switch {
	// GKE checks no requirements, so a workload that runs there today may not meet its own.
	case fatal && s.allotted && s.reason != ReasonDriverRootMount:
		return err
	case fatal:
		s.warnPod(err.Error())
	case err != nil:
		s.notes = append(s.notes, err.Error())
	}
	if len(s.gpus) > 0 && !s.Catalog.Driver().UVM {
		s.warnPod(s.lacksUVM().Error() + ", and recreate the pod")
	}
	if len(s.gpus) > 0 && s.wantsGraphics() && s.MissingModules[discover.ModuleModeset] != nil {
		// Many images ask for all capabilities, and use none but compute.
		s.notes = append(s.notes, s.lacks(discover.ModuleModeset, "Vulkan and EGL may fail").Error())
	}
	if len(s.gpus) > 0 && s.CUDAErr != nil {
		if s.allotted {
			return s.CUDAErr
		}
		s.warnPod(s.CUDAErr.Error())
	}
	return nil
}

// checkRoom returns what in the spec would make the hook fail.
func (s *selection) checkRoom() error {
	for _, volume := range s.container.GetMounts() {
		if at := volume.GetDestination(); layout.Within(at, layout.ContainerDir) || layout.Within(layout.ContainerDir, at) {
			return &discover.Error{
				Cause: fmt.Sprintf("a volume is mounted at %q, and the driver needs %s", at, layout.ContainerDir),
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

// warnPod adds a note that also becomes an Event on the pod.
func (s *selection) warnPod(note string) {
	s.notes, s.shortfalls = append(s.notes, note), append(s.shortfalls, note)
}

func (s *selection) add(device *cdi.Device) {
	if !s.chosen[device] {
		s.chosen[device] = true
		s.edits.DeviceNodes = append(s.edits.DeviceNodes, device.Edits.DeviceNodes...)
		s.edits.Hooks = append(s.edits.Hooks, device.Edits.Hooks...)
		s.gpus = append(s.gpus, device.GPUs...)
	}
}

// addAll adds a device that stands for every GPU that is not faulty.
func (s *selection) addAll(device *cdi.Device) error {
	if len(device.GPUs) == 0 {
		return &discover.Error{Cause: "this node has no GPU that works", Fix: discover.CheckKernelLog}
	}
	for _, gpu := range s.Catalog.Driver().GPUs {
		if gpu.Fault != "" && !s.chosen[device] {
			s.warnPod("all leaves one out: " + gpu.Err().Error())
		}
	}
	s.add(device)
	return nil
}

func (s *selection) addNamed(names []string) error {
	if len(names) > maxListItems {
		return &discover.Error{
			Cause: fmt.Sprintf("it names more devices than the limit of %d", maxListItems),
			Fix:   "name each once, or use all",
		}
	}
	for _, name := range collapse(names) {
		if err := s.addOne(name); err != nil {
			return err
		}
	}
	return nil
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
			s.addClass(known.class)
			return nil
		}
	}
	if device == nil {
		return noSuchDeviceError{&discover.Error{
			Cause: fmt.Sprintf("this node has no device %.100q", name),
			Fix:   `name one that "nri-nvidia-driver discover" lists (MIG names need NVML to have answered)`,
		}}
	}
	s.add(device)
	return device.Err()
}

// addHeld adds the rest of each GPU whose node the device plugin passed.
func (s *selection) addHeld() error {
	if !s.held {
		return nil
	}
	for _, node := range s.gpuNodes {
		device := s.Catalog.GPU(uint32(node.GetMinor()))
		if device == nil {
			return &discover.Error{
				Cause: fmt.Sprintf("it holds /dev/nvidia%d, which is no GPU of the loaded driver", node.GetMinor()),
				Fix:   discover.CheckKernelLog + ", and restart the device plugin",
			}
		}
		s.add(device)
		if err := errors.Join(device.Err(), s.addHeldMIG(device.GPUs[0])); err != nil {
			return err
		}
	}
	return nil
}

// addHeldMIG adds the rest of each MIG device whose capability nodes the container holds, and refuses
// part of one. The variable cannot stand in for a node, since the pod could name any instance there.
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
		if first && second && mig.Fault != "" {
			return gpu.MIGErr(&mig)
		}
		if first && second && mig.UUID == "" && len(gpu.DRM) > 0 && s.NamingMIG {
			return &discover.Error{Cause: "NVML has yet to say whether its MIG device has graphics", Fix: "the kubelet tries again in a moment"}
		}
		if device := s.Catalog.Device(mig.UUID); first && second && mig.Graphics && device != nil {
			s.add(device)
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
