//go:build cgo

package probe

import (
	"fmt"
	"math"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const (
	// A GPU has 15 GPU instances of 8 compute instances at most.
	maxMIGDevices = 15 * 8
	graphics      = "+gfx"
)

// profileSuffixes has the kinds of GPU instance that are named for more than their size.
var profileSuffixes = map[int]string{
	nvml.GPU_INSTANCE_PROFILE_1_SLICE_REV1: "+me", nvml.GPU_INSTANCE_PROFILE_2_SLICE_REV1: "+me",
	nvml.GPU_INSTANCE_PROFILE_1_SLICE_ALL_ME: "+me.all", nvml.GPU_INSTANCE_PROFILE_2_SLICE_ALL_ME: "+me.all",
	nvml.GPU_INSTANCE_PROFILE_1_SLICE_NO_ME: "-me", nvml.GPU_INSTANCE_PROFILE_2_SLICE_NO_ME: "-me",
	nvml.GPU_INSTANCE_PROFILE_1_SLICE_GFX: graphics, nvml.GPU_INSTANCE_PROFILE_2_SLICE_GFX: graphics,
	nvml.GPU_INSTANCE_PROFILE_3_SLICE_GFX: graphics, nvml.GPU_INSTANCE_PROFILE_4_SLICE_GFX: graphics,
}

func migDevices(parent nvml.Device, cardBytes uint64) []MIG {
	var found []MIG
	slots, _ := parent.GetMaxMigDeviceCount()
	for index := range min(slots, maxMIGDevices) {
		mig := MIG{Index: index}
		device, result := parent.GetMigDeviceHandleByIndex(index)
		if result == nvml.SUCCESS {
			mig.UUID, result = device.GetUUID()
		}
		if result == nvml.SUCCESS {
			mig.GPUInstance, result = device.GetGpuInstanceId()
		}
		if result == nvml.SUCCESS {
			mig.ComputeInstance, result = device.GetComputeInstanceId()
		}
		if result == nvml.SUCCESS {
			suffix := profileSuffix(parent, mig.GPUInstance)
			mig.Graphics = suffix == graphics
			if size, result := device.GetAttributes(); result == nvml.SUCCESS && cardBytes > 0 {
				mig.Profile, mig.MemoryMiB = profileName(size, cardBytes, suffix), int(size.MemorySizeMB)
			}
			found = append(found, mig)
		}
	}
	return found
}

// profileName is the one that NVIDIA's device plugin gives.
func profileName(size nvml.DeviceAttributes, cardBytes uint64, suffix string) string {
	// It is named for its eighths of the card's memory, of which the driver keeps some.
	eighths := math.Ceil(8 * float64(size.MemorySizeMB<<20) / float64(cardBytes))
	gigabytes := math.Round(eighths / 8 * math.Ceil(float64(cardBytes)/(1<<30)))
	name := fmt.Sprintf("%dg.%.0fgb%s", size.GpuInstanceSliceCount, gigabytes, suffix)
	if size.ComputeInstanceSliceCount != size.GpuInstanceSliceCount {
		return fmt.Sprintf("%dc.%s", size.ComputeInstanceSliceCount, name)
	}
	return name
}

func profileSuffix(parent nvml.Device, gpuInstance int) string {
	instance, result := parent.GetGpuInstanceById(gpuInstance)
	if result != nvml.SUCCESS {
		return ""
	}
	info, infoResult := instance.GetInfo()
	for kind, suffix := range profileSuffixes {
		profile, result := parent.GetGpuInstanceProfileInfo(kind)
		if infoResult == nvml.SUCCESS && result == nvml.SUCCESS && profile.Id == info.ProfileId {
			return suffix
		}
	}
	return ""
}
