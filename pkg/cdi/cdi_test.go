package cdi

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"tags.cncf.io/container-device-interface/pkg/cdi"

	"nri-nvidia-driver/pkg/discover"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func sampleDriver(gpus, migEach int) *discover.Driver {
	driver := &discover.Driver{Module: discover.Module{Version: "580.95.05", Control: []discover.Node{{Path: "/dev/nvidiactl", Major: 195, Minor: 255}}}}
	capability := func(minor int) discover.Node {
		return discover.Node{Path: fmt.Sprint("/dev/nvidia-caps/nvidia-cap", minor), Major: 236, Minor: uint32(minor)}
	}
	for i := range gpus {
		gpu := discover.GPU{Index: i, UUID: fmt.Sprint("GPU-", i), Node: discover.Node{Path: fmt.Sprint("/dev/nvidia", i), Major: 195, Minor: uint32(i)}}
		for m := range migEach {
			gpu.MIG = append(gpu.MIG, discover.MIGDevice{Index: m, UUID: fmt.Sprint("MIG-", i, "-", m), Capabilities: [2]discover.Node{capability(135*i + 9*m), capability(135*i + 9*m + 1)}})
		}
		driver.GPUs = append(driver.GPUs, gpu)
	}
	return driver
}

// devices returns what the CDI library makes of a catalog's specs.
func devices(t *testing.T, catalog *Catalog) []string {
	files := Files{}
	for i, kind := range []string{KindGPU, KindManagement} {
		spec, err := catalog.Spec(kind)
		Must(t, err)
		content, err := json.Marshal(spec)
		Must(t, err)
		files[fmt.Sprint(i, ".json")] = string(content)
	}
	cache, err := cdi.NewCache(cdi.WithSpecDirs(New(t, files)), cdi.WithAutoRefresh(false))
	Must(t, err)
	if errors := cache.GetErrors(); len(errors) > 0 {
		t.Fatal(errors)
	}
	return cache.ListDevices()
}

func TestTheCDILibraryReadsOurSpecs(t *testing.T) {
	driver := sampleDriver(3, 1)
	driver.GPUs[0].Fault, driver.GPUs[2].UUID, driver.GPUs[2].MIG[0].UUID = "lost", "", ""
	for _, c := range []struct {
		driver *discover.Driver
		want   []string
	}{
		{driver, []string{"management.nvidia.com/gpu=all", "nvidia.com/gpu=1", "nvidia.com/gpu=1:0", "nvidia.com/gpu=2", "nvidia.com/gpu=GPU-1", "nvidia.com/gpu=MIG-1-0", "nvidia.com/gpu=all", "nvidia.com/gpu=none"}},
		{sampleDriver(0, 0), []string{"management.nvidia.com/gpu=none", "nvidia.com/gpu=none"}},
	} {
		if got := devices(t, Describe(c.driver, "/usr", "/hook")); !slices.Equal(got, c.want) {
			t.Errorf("got %v, want %v", got, c.want)
		}
	}
}

func BenchmarkDescribe(b *testing.B) {
	for _, gpus := range []int{8, 80} {
		driver := sampleDriver(gpus, 7)
		b.Run(fmt.Sprint("gpus=", gpus, ",mig=", 7*gpus), func(b *testing.B) {
			for b.Loop() {
				_, err := Describe(driver, "/usr", "/hook").Spec(KindGPU)
				Must(b, err)
			}
		})
	}
}
