//go:build cgo

package probe

import (
	"fmt"
	"math"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

func queryUsage(library nvml.Interface, request Request) (Report, error) {
	if result := library.Init(); result != nvml.SUCCESS {
		return Report{}, fmt.Errorf("NVML did not initialise: %w", result)
	}
	report := Report{Usage: map[string]Usage{}}
	for busID := range request.GPUs {
		if device, result := library.DeviceGetHandleByPciBusId(busID); result == nvml.SUCCESS {
			report.Usage[busID] = usageOf(device)
		}
	}
	return report, nil
}

func usageOf(device nvml.Device) (usage Usage) {
	if rates, result := device.GetUtilizationRates(); result == nvml.SUCCESS {
		usage.Busy = new(float64(rates.Gpu) / 100)
	}
	// The first form counts what the driver keeps for itself as used, where nvidia-smi does not.
	if memory, result := device.GetMemoryInfo_v2(); result == nvml.SUCCESS {
		usage.MemoryBytes = new(float64(memory.Used))
	}
	if celsius, result := device.GetTemperature(nvml.TEMPERATURE_GPU); result == nvml.SUCCESS {
		usage.Celsius = new(float64(celsius))
	}
	if milliwatts, result := device.GetPowerUsage(); result == nvml.SUCCESS {
		usage.Watts = new(float64(milliwatts) / 1000)
	}
	computing, _ := device.GetComputeRunningProcesses()
	drawing, _ := device.GetGraphicsRunningProcesses()
	for _, info := range slices.Concat(computing, drawing) {
		// Without MIG the instances are all ones, and so is a size that is not known.
		process := Process{int(info.Pid), int(int32(info.GpuInstanceId)), int(int32(info.ComputeInstanceId)), info.UsedGpuMemory}
		isListed := func(other Process) bool {
			other.MemoryBytes = process.MemoryBytes
			return other == process
		}
		if process.MemoryBytes != math.MaxUint64 && !slices.ContainsFunc(usage.Processes, isListed) {
			usage.Processes = append(usage.Processes, process)
		}
	}
	return usage
}
