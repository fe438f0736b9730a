//go:build cgo

package probe

import (
	"encoding/binary"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// has reports whether the library has a function. To call one that it lacks would end the process.
func has(library nvml.Interface, function string) bool {
	return library.Extensions().LookupSymbol(function) == nil
}

// judge returns the fault of a GPU that answers, and notes what else bears on its health.
func judge(library nvml.Interface, device nvml.Device, gpu *GPU, isSuspect bool) (fault string) {
	advice := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if has(library, "nvmlDeviceGetFieldValues") && device.GetFieldValues(advice) == nvml.SUCCESS && advice[0].NvmlReturn == uint32(nvml.SUCCESS) {
		action := nvml.DeviceGpuRecoveryAction(binary.NativeEndian.Uint32(advice[0].Value[:]))
		if gpu.Cleared = action == nvml.GPU_RECOVERY_ACTION_NONE || action == nvml.GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN; !gpu.Cleared {
			return "the driver asks for a reset or a reboot"
		}
	}
	// Only a reset remaps memory. To stop and start the GPU, as its last user's end may do, is not enough.
	if isSuspect && !gpu.Cleared && has(library, "nvmlDeviceGetRemappedRows") {
		if _, _, pending, failed, result := device.GetRemappedRows(); result == nvml.SUCCESS && (pending || failed) {
			return "its bad memory has not been remapped"
		}
	}
	if !has(library, "nvmlDeviceGetGpuFabricInfo") {
		return ""
	}
	fabric, result := device.GetGpuFabricInfo()
	switch {
	case result != nvml.SUCCESS, fabric.State == nvml.GPU_FABRIC_STATE_NOT_SUPPORTED:
	case fabric.State != nvml.GPU_FABRIC_STATE_COMPLETED:
		gpu.AwaitsFabric = true
	case fabric.Status != uint32(nvml.SUCCESS) && fabric.Status != uint32(nvml.ERROR_NOT_SUPPORTED):
		return "it has failed to join the NVLink fabric"
	}
	return ""
}
