package inject_test

import (
	"context"
	"fmt"
	"log"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
	"nri-nvidia-driver/test/fixture/hosttest"
)

func ExampleDecide() {
	root, remove := hosttest.Sample()
	defer remove()
	driver, err := discover.Find(context.Background(), discover.Options{HostRoot: root, NVML: discover.NVMLOff})
	if err != nil {
		log.Fatal(err)
	}
	snapshot := inject.Snapshot{Catalog: cdi.Describe(driver, "/published/usr", "/published/hook")}

	policy := inject.Policy{TrustedNamespaces: []string{"monitoring"}}
	container := &api.Container{Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}}
	for _, namespace := range []string{"monitoring", "tenant"} {
		decision := inject.Decide(policy, snapshot, &api.PodSandbox{Namespace: namespace}, container)
		fmt.Println(decision.Outcome(), decision.Reason, len(decision.Adjustment.GetLinux().GetDevices()))
	}
	// Output:
	// served trusted-namespace 4
	// skipped not-entitled 0
}
