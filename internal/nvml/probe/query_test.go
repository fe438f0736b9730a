//go:build cgo

package probe

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"

	"nri-nvidia-driver/test/fixture/roottest"
)

// library has one GPU with a +gfx MIG device at "good", and answers other bus IDs from a table.
func library(results map[string]nvml.Return) nvml.Interface {
	number := func(n int) func() (int, nvml.Return) { return func() (int, nvml.Return) { return n, nvml.SUCCESS } }
	name := func(uuid string) func() (string, nvml.Return) {
		return func() (string, nvml.Return) { return uuid, nvml.SUCCESS }
	}
	mig := &mock.Device{GetUUIDFunc: name("MIG-a"), GetGpuInstanceIdFunc: number(5), GetComputeInstanceIdFunc: number(6)}
	mig.GetAttributesFunc = func() (nvml.DeviceAttributes, nvml.Return) {
		return nvml.DeviceAttributes{GpuInstanceSliceCount: 2, ComputeInstanceSliceCount: 1, MemorySizeMB: 9856}, nvml.SUCCESS
	}
	gpu := &mock.Device{
		GetIndexFunc: number(1), GetMinorNumberFunc: number(2), GetUUIDFunc: name("GPU-a"), GetMaxMigDeviceCountFunc: number(7),
		GetNameFunc:                  name("A100"),
		GetMemoryInfoFunc:            func() (nvml.Memory, nvml.Return) { return nvml.Memory{Total: 40536 << 20}, nvml.SUCCESS },
		GetNvLinkStateFunc:           func(link int) (nvml.EnableState, nvml.Return) { return nvml.EnableState(max(1-link, 0)), nvml.SUCCESS },
		GetNvLinkRemotePciInfoFunc:   func(int) (nvml.PciInfo, nvml.Return) { return nvml.PciInfo{Bus: 0x3b}, nvml.SUCCESS },
		GetBrandFunc:                 func() (nvml.BrandType, nvml.Return) { return nvml.BRAND_TESLA, nvml.SUCCESS },
		GetCudaComputeCapabilityFunc: func() (int, int, nvml.Return) { return 8, 6, nvml.SUCCESS },
		GetMigModeFunc:               func() (int, int, nvml.Return) { return nvml.DEVICE_MIG_ENABLE, nvml.DEVICE_MIG_DISABLE, nvml.SUCCESS },
		GetMigDeviceHandleByIndexFunc: func(index int) (nvml.Device, nvml.Return) {
			if index != 3 {
				return nil, nvml.ERROR_NOT_FOUND
			}
			return mig, nvml.SUCCESS
		},
		GetGpuInstanceByIdFunc: func(int) (nvml.GpuInstance, nvml.Return) {
			return &mock.GpuInstance{GetInfoFunc: func() (nvml.GpuInstanceInfo, nvml.Return) {
				return nvml.GpuInstanceInfo{ProfileId: 100 + nvml.GPU_INSTANCE_PROFILE_2_SLICE_GFX}, nvml.SUCCESS
			}}, nvml.SUCCESS
		},
		GetGpuInstanceProfileInfoFunc: func(kind int) (nvml.GpuInstanceProfileInfo, nvml.Return) {
			return nvml.GpuInstanceProfileInfo{Id: uint32(100 + kind)}, nvml.SUCCESS
		},
	}
	return &mock.Interface{
		InitFunc:                       func() nvml.Return { return results["init"] },
		ExtensionsFunc:                 func() nvml.ExtendedInterface { return symbols(false) },
		SystemGetCudaDriverVersionFunc: number(12040),
		DeviceGetHandleByPciBusIdFunc:  func(busID string) (nvml.Device, nvml.Return) { return gpu, results[busID] },
	}
}

// symbols has all functions, or none of those that an older library may lack.
type symbols bool

func (s symbols) LookupSymbol(string) error { return map[symbols]error{false: os.ErrNotExist}[s] }

func TestDriversOwnWordOnAGPUThatAnswers(t *testing.T) {
	const unknown = 255
	for _, c := range []struct {
		action           byte
		suspect, pending bool
		fabric           nvml.GpuFabricInfo
		want             string
	}{
		{want: "true false "},
		{action: 1, want: "false false the driver asks for a reset"},
		{action: 5, suspect: true, pending: true, want: "true false "},
		{action: unknown, pending: true, want: "false false "},
		{action: unknown, suspect: true, pending: true, want: "false false its bad memory"},
		{fabric: nvml.GpuFabricInfo{State: nvml.GPU_FABRIC_STATE_IN_PROGRESS}, want: "true true "},
		{fabric: nvml.GpuFabricInfo{State: nvml.GPU_FABRIC_STATE_COMPLETED}, want: "true false "},
		{fabric: nvml.GpuFabricInfo{State: nvml.GPU_FABRIC_STATE_COMPLETED, Status: uint32(nvml.ERROR_TIMEOUT)}, want: "true false it has failed to join"},
	} {
		var gpu GPU
		fault := judge(&mock.Interface{ExtensionsFunc: func() nvml.ExtendedInterface { return symbols(true) }}, &mock.Device{
			GetFieldValuesFunc: func(fields []nvml.FieldValue) nvml.Return {
				if fields[0].Value[0] = c.action; c.action == unknown {
					fields[0].NvmlReturn = uint32(nvml.ERROR_NOT_SUPPORTED)
				}
				return nvml.SUCCESS
			},
			GetRemappedRowsFunc:  func() (int, int, bool, bool, nvml.Return) { return 0, 1, c.pending, false, nvml.SUCCESS },
			GetGpuFabricInfoFunc: func() (nvml.GpuFabricInfo, nvml.Return) { return c.fabric, nvml.SUCCESS },
		}, &gpu, c.suspect)
		if got := fmt.Sprint(gpu.Cleared, gpu.AwaitsFabric, " ", fault); !strings.HasPrefix(got, c.want) || (fault == "") != strings.HasSuffix(c.want, " ") {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestQueryTellsAFaultyGPUFromOneThatItCannotJudge(t *testing.T) {
	results := map[string]nvml.Return{"lost": nvml.ERROR_GPU_IS_LOST, "busy": nvml.ERROR_IN_USE, "absent": nvml.ERROR_NOT_FOUND, "denied": nvml.ERROR_NOT_FOUND}
	for busIDs, want := range map[string]string{
		"good":        "false 12.4 map[good:{ 1 2 GPU-a tesla 8.6 true [{3 5 6 MIG-a 1c.2g.10gb+gfx true 9856}] [0000:3b:00.0] 40536 A100 true false false}]",
		"lost":        "false 12.4 map[lost:{ERROR_GPU_IS_LOST",
		"busy":        "false 12.4 map[]",
		"absent":      "true 12.4 map[absent:{" + NotFound,
		"absent good": "false 12.4 map[absent:{" + NotFound,
		"denied":      "NVML cannot open /no/node",
		"denied good": "false 12.4 map[good:",
	} {
		request := Request{GPUs: map[string]string{}}
		for busID := range strings.FieldsSeq(busIDs) {
			if request.GPUs[busID] = os.DevNull; busID == "denied" {
				request.GPUs[busID] = "/no/node"
			}
		}
		if got := fmt.Sprint(queryLibrary(library(results), request)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", busIDs, got)
		}
	}
	_, err := queryLibrary(library(map[string]nvml.Return{"init": nvml.ERROR_DRIVER_NOT_LOADED}), Request{})
	roottest.WantError(t, err, "did not initialise", "DRIVER_NOT_LOADED")
}
