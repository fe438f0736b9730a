package discover_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/hosttest"
)

// On a real host, the zero Options will do.
func ExampleFind() {
	root, remove := hosttest.Sample()
	defer remove()

	driver, err := discover.Find(context.Background(), discover.Options{HostRoot: root, NVML: discover.NVMLOff})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(driver.Version, driver.NVML().Source)
	for _, gpu := range driver.GPUs {
		fmt.Println(gpu.Index, gpu.Model, gpu.Node.Path)
	}
	// Output:
	// 580.95.05 /usr/lib64/libnvidia-ml.so.580.95.05
	// 0 Tesla T4 /dev/nvidia0
}

func ExampleError() {
	root, remove := hosttest.Sample()
	defer remove()

	_, err := discover.Find(context.Background(), discover.Options{HostRoot: root, DriverRoots: []string{"/opt"}})
	if problem, ok := errors.AsType[*discover.Error](err); ok && !errors.Is(err, discover.ErrNoModule) {
		fmt.Println("Cause:", problem.Cause)
		fmt.Println("Fix:", problem.Fix)
	}
	// Output:
	// Cause: driver root "/opt" does not exist as a directory, but driver 580.95.05 is under "/"
	// Fix: leave out --driver-root, or set it to "/"
}
