//go:build cgo

package probe

import (
	"fmt"
	"maps"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"golang.org/x/sys/unix"
)

// brands uses the names that NVIDIA_REQUIRE_* conditions do.
var brands = map[nvml.BrandType]string{
	nvml.BRAND_QUADRO: "quadro", nvml.BRAND_TESLA: "tesla", nvml.BRAND_NVS: "nvs", nvml.BRAND_GRID: "grid",
	nvml.BRAND_GEFORCE: "geforce", nvml.BRAND_TITAN: "titan", nvml.BRAND_NVIDIA_VAPPS: "vapps",
	nvml.BRAND_NVIDIA_VPC: "vpc", nvml.BRAND_NVIDIA_VCS: "vcs", nvml.BRAND_NVIDIA_VWS: "vws",
	nvml.BRAND_NVIDIA_CLOUD_GAMING: "cloudgaming", nvml.BRAND_QUADRO_RTX: "quadrortx",
	nvml.BRAND_NVIDIA_RTX: "nvidiartx", nvml.BRAND_NVIDIA: "nvidia",
	nvml.BRAND_GEFORCE_RTX: "geforcertx", nvml.BRAND_TITAN_RTX: "titanrtx",
}

func query(request Request) (Report, error) {
	if request.Limit != nil {
		return limitMemory(request)
	}
	library := nvml.New(nvml.WithLibraryPath(request.Library))
	if request.Usage {
		return queryUsage(library, request)
	}
	return queryLibrary(library, request)
}

func queryLibrary(library nvml.Interface, request Request) (Report, error) {
	if result := library.Init(); result != nvml.SUCCESS {
		return Report{}, fmt.Errorf("NVML did not initialise: %w", result)
	}
	report := Report{GPUs: map[string]GPU{}}
	if version, result := library.SystemGetCudaDriverVersion(); result == nvml.SUCCESS && version > 0 {
		report.CUDAVersion = fmt.Sprintf("%d.%d", version/1000, version%1000/10)
	}
	unexplained := map[string]GPU{}
	var inaccessible error
	for _, busID := range slices.Sorted(maps.Keys(request.GPUs)) {
		node := request.GPUs[busID]
		switch gpu, result := describe(library, busID, slices.Contains(request.Suspects, busID)); result {
		case nvml.SUCCESS:
			report.GPUs[busID] = gpu
		case nvml.ERROR_GPU_IS_LOST, nvml.ERROR_RESET_REQUIRED, nvml.ERROR_INSUFFICIENT_POWER, nvml.ERROR_IRQ_ISSUE:
			report.GPUs[busID] = GPU{Fault: result.Error()}
		case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_TIMEOUT, nvml.ERROR_IN_USE, nvml.ERROR_NOT_READY, nvml.ERROR_MEMORY, nvml.ERROR_INSUFFICIENT_RESOURCES:
			// These say nothing against the GPU, and procfs describes it.
		default:
			// A node that this user lacks, or may not open, says nothing of its GPU.
			if err := unix.Access(node, unix.R_OK|unix.W_OK); err != nil {
				inaccessible = fmt.Errorf("NVML cannot open %s: %w", node, err)
			} else {
				unexplained[busID] = GPU{Fault: NotFound + ": " + result.Error()}
			}
		}
	}
	if len(report.GPUs) == 0 && inaccessible != nil {
		return Report{}, inaccessible
	}
	report.NoGPU = len(report.GPUs) == 0 && len(unexplained) > 0
	maps.Copy(report.GPUs, unexplained)
	return report, nil
}

func describe(library nvml.Interface, busID string, isSuspect bool) (GPU, nvml.Return) {
	var gpu GPU
	device, result := library.DeviceGetHandleByPciBusId(busID)
	if result == nvml.SUCCESS {
		gpu.Index, result = device.GetIndex()
	}
	if result == nvml.SUCCESS {
		gpu.Minor, result = device.GetMinorNumber()
	}
	if result == nvml.SUCCESS {
		gpu.UUID, result = device.GetUUID()
	}
	if result != nvml.SUCCESS {
		return GPU{}, result
	}
	if gpu.Fault = judge(library, device, &gpu, isSuspect); gpu.Fault != "" {
		return GPU{Fault: gpu.Fault}, nvml.SUCCESS
	}
	gpu.Model, _ = device.GetName()
	if brand, result := device.GetBrand(); result == nvml.SUCCESS {
		gpu.Brand = brands[brand]
	}
	if major, minor, result := device.GetCudaComputeCapability(); result == nvml.SUCCESS {
		gpu.Arch = fmt.Sprintf("%d.%d", major, minor)
	}
	memory, _ := device.GetMemoryInfo()
	gpu.MemoryMiB, gpu.NVLinks = int(memory.Total>>20), nvLinks(device)
	mode, _, result := device.GetMigMode()
	if gpu.MIGCapable = result == nvml.SUCCESS; gpu.MIGCapable && mode == nvml.DEVICE_MIG_ENABLE {
		gpu.MIGMode, gpu.MIG = true, migDevices(device, memory.Total)
	}
	return gpu, nvml.SUCCESS
}

func nvLinks(device nvml.Device) (peers []string) {
	for link := range nvml.NVLINK_MAX_LINKS {
		if state, result := device.GetNvLinkState(link); result != nvml.SUCCESS || state != nvml.FEATURE_ENABLED {
			continue
		}
		if far, result := device.GetNvLinkRemotePciInfo(link); result == nvml.SUCCESS {
			peers = append(peers, fmt.Sprintf("%04x:%02x:%02x.0", far.Domain, far.Bus, far.Device))
		}
	}
	return peers
}
