//go:build cgo

package probe

import (
	"fmt"
	"maps"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

func limitMemory(request Request) (Report, error) {
	// To call a function that the library lacks would end the process. This look wakes no GPU.
	file := dl.New(request.Library, dl.RTLD_LAZY)
	if err := file.Open(); err != nil {
		return Report{}, err
	}
	if file.Lookup("nvmlDeviceSetMemoryLimits_v1") != nil {
		return Report{CannotLimit: true}, nil //nolint:nilerr // NVML lacks the call
	}
	return limitWith(nvml.New(nvml.WithLibraryPath(request.Library)), request)
}

func limitWith(library nvml.Interface, request Request) (report Report, err error) {
	if result := library.Init(); result != nvml.SUCCESS {
		return report, fmt.Errorf("NVML did not initialise: %w", result)
	}
	for _, busID := range slices.Sorted(maps.Keys(request.GPUs)) {
		device, result := library.DeviceGetHandleByPciBusId(busID)
		if result == nvml.SUCCESS {
			result = device.SetMemoryLimits_v1(request.Limit.Cgroup, request.Limit.Soft, request.Limit.Hard)
		}
		switch result {
		case nvml.SUCCESS:
		case nvml.ERROR_NOT_SUPPORTED:
			report.CannotLimit = true
		case nvml.ERROR_INVALID_ARGUMENT:
			return report, fmt.Errorf("NVML refuses the values for the GPU at %s; ask for no more memory than it has", busID)
		default:
			return report, fmt.Errorf("NVML fails for the GPU at %s: %w", busID, result)
		}
	}
	return report, nil
}
