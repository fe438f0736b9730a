package cdi_test

import (
	"context"
	"fmt"
	"log"

	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/hosttest"
)

// The two paths are those that "nri-nvidia-driver cdi generate" or the daemon has published.
func ExampleDescribe() {
	root, remove := hosttest.Sample()
	defer remove()
	driver, err := discover.Find(context.Background(), discover.Options{HostRoot: root, NVML: discover.NVMLOff})
	if err != nil {
		log.Fatal(err)
	}

	catalog := cdi.Describe(driver, "/run/nvidia/driver/usr", "/run/nri-nvidia-driver/bin/nri-nvidia-hook")
	spec, err := catalog.Spec(cdi.KindGPU)
	if err != nil {
		log.Fatal(err)
	}
	for _, device := range spec.Devices {
		fmt.Println(device.Name, device.ContainerEdits.DeviceNodes[0].Path)
	}
	// Output:
	// 0 /dev/nvidia0
	// GPU-edfee158-11c1-52b8-0517-92f30e7fac88 /dev/nvidia0
	// all /dev/nvidia0
	// none /dev/nvidiactl
}
