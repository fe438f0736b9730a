package inject

import (
	"fmt"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/pkg/discover"
)

const mpsVariable = "CUDA_MPS_PIPE_DIRECTORY"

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

// addClasses adds the device classes that the container asks for and may have.
func (s *selection) addClasses() error {
	// MPS has no variable. CUDA uses it wherever it finds it, so only the policy grants it, and not privilege.
	if s.policyAllows(discover.ClassMPS) {
		s.addClass(discover.ClassMPS)
	}
	for _, known := range classRequests {
		if strings.EqualFold(s.env[known.variable], known.value) && s.admit(known.class) {
			s.addClass(known.class)
		}
	}
	var channels []string
	for _, id := range splitList(s.env["NVIDIA_IMEX_CHANNELS"]) {
		// "all" yields no channel in the toolkit either.
		if !strings.EqualFold(id, "all") {
			channels = append(channels, "imex/"+id)
		}
	}
	if len(channels) == 0 || !s.admit(discover.ClassIMEX) {
		return nil
	}
	return s.addNamed(channels)
}

// policyAllows reports whether --allow-device-class applies. A GPU of a shared namespace does not count.
func (s *selection) policyAllows(class discover.Class) bool {
	return len(s.gpus) > 0 && s.reason != s.sharing && slices.Contains(s.allowedClasses, class)
}

// admit reports whether the container may have a class, and adds a note if not.
func (s *selection) admit(class discover.Class) bool {
	if s.privileged || s.trusted || s.policyAllows(class) {
		return true
	}
	note := fmt.Sprintf("device class %s is withheld; --allow-device-class=%[1]s gives it to containers that were allotted a GPU", class)
	if s.reason == s.sharing {
		note = fmt.Sprintf("device class %s is withheld, as a GPU that is shared by the namespace or the RuntimeClass brings none; request nvidia.com/gpu", class)
	}
	if s.Catalog.Class(class) != nil {
		s.warnPod(note)
	} else {
		s.notes = append(s.notes, note)
	}
	return false
}

func (s *selection) addClass(class discover.Class) {
	device := s.Catalog.Class(class)
	if device == nil {
		s.notes = append(s.notes, fmt.Sprintf("this node has no %s device, so none is added", class))
		return
	}
	for _, share := range s.Catalog.Driver().Shares {
		if share.Class != class || s.volumeOver(share.Destination) == nil {
			continue
		}
		if class != discover.ClassMPS {
			s.notes = append(s.notes, fmt.Sprintf("a volume covers %s, so the host's is not added", share.Destination))
		} else if s.env[mpsVariable] == "" {
			s.warnPod("a volume covers " + relay.MPSDir + ", so CUDA will not find MPS; set " + mpsVariable + "=" + layout.SocketDir + "/" + relay.MPS)
		}
	}
	s.add(device)
}
