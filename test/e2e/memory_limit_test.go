//go:build node

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/test/node"
)

const limitsSet = node.NVMLSettings + "-limits"

// withLimitingDriver has the first driver that can bound a cgroup's memory.
var withLimitingDriver = node.Config{CgroupV2: true, NoDriver: true, Prepare: func(n *node.Node) {
	n.Kernel.Load(node.Talos113.Install(n, node.LimitingVersion))
}}

// requireLimits starts a container, and checks what NVML was told of its cgroup before its program ran.
func requireLimits(n *node.Node, c node.Container, want ...string) {
	n.Helper()
	n.Write(limitsSet, "")
	id := n.Background(c)
	defer n.Remove(id)
	_, cgroup, _ := strings.Cut(n.Read(fmt.Sprintf("/proc/%d/cgroup", n.PID(id))), "0::")
	var lines strings.Builder
	for _, limit := range want {
		lines.WriteString(limit + " /sys/fs/cgroup" + cgroup)
	}
	if got := n.Read(limitsSet); got != lines.String() {
		n.Fatalf("with %q NVML was told\n%s\nwant\n%s", c.Env, got, &lines)
	}
}

// writeForeignSpec describes GPU 1 as NVIDIA's programs do, with a last hook.
func writeForeignSpec(n *node.Node, kind, hook string) node.Container {
	n.Write("/run/cdi/"+kind+".yaml", fmt.Sprintf(`{cdiVersion: 0.5.0, kind: %s.nvidia.com/gpu, devices: [{name: one, containerEdits: {
  deviceNodes: [{path: /dev/nvidia1}, {path: /dev/nvidiactl}],
  mounts: [{hostPath: /run/nvidia/driver/usr/lib64/libcuda.so.%s, containerPath: /usr/lib64/libcuda.so.%[2]s, options: [ro, bind]}],
  hooks: [{hookName: createContainer, path: %s, args: [nvidia-cdi-hook, update-ldcache, --folder, /usr/lib64]}, %s]}}]}`,
		kind, node.LimitingVersion, cdiHook, hook))
	c := node.Container{Script: "true", CDIDevices: []string{kind + ".nvidia.com/gpu=one"}}
	n.RunOnceResolved(c).OK()
	return c
}

func TestMemoryLimitsReachTheDriverWhoeverAllottedTheGPU(t *testing.T) {
	node.Test(t, withLimitingDriver, func(n *node.Node) {
		const limit, request, gibibyte = "NVIDIA_GPU_MEMORY_LIMIT=", "NVIDIA_GPU_MEMORY_REQUEST=", " 1073741824"
		workload := node.Workload("true")
		requireLimits(n, workload)
		requireLimits(n, workload.WithEnv(limit+"4096", limit+" 1024 "), "0"+gibibyte+gibibyte)
		requireLimits(n, workload.WithEnv(request+"1024"), "0"+gibibyte+" 18446744073709551615")
		requireLimits(n, node.Validator("").WithEnv(limit+"1024", request+"1"), "1 1048576"+gibibyte, "0 1048576"+gibibyte)

		hook := "{hookName: createRuntime, path: " + cdiHook + ", args: [nvidia-cdi-hook, apply-cuda-memory-limits, --driver-root, /run/nvidia/driver, --gpu-id, " + gpu1 + "]}"
		withHook, without := writeForeignSpec(n, "newer", hook), writeForeignSpec(n, "older", "")
		for _, c := range []node.Container{withHook, without, {CDIDevices: []string{"nvidia.com/gpu=" + gpu1}}} {
			requireLimits(n, c)
			requireLimits(n, c.WithEnv(limit+"1024"), "1"+gibibyte+gibibyte)
		}

		noGPU := writeForeignSpec(n, "vague", "{hookName: createRuntime, path: "+cdiHook+", args: [nvidia-cdi-hook, apply-cuda-memory-limits]}")
		n.Run(noGPU.WithEnv(limit + "1024")).Fails("needs --gpu-id")
		n.Run(workload.WithEnv(limit+"4Gi")).Fails("4Gi", "whole number of MiB")
		n.Run(workload.WithEnv(limit+"1", request+"2")).Fails("is more than")
		n.Run(workload.WithEnv(limit + "99999")).Fails("no more memory than it has")
		if log := n.Plugin.Log(); strings.Contains(log, "not enforced") {
			t.Errorf("the log:\n%s", log)
		}

		// A cap is never lost unseen.
		n.Plugin.Stop(syscall.SIGTERM)
		n.Run(withHook).OK()
		n.Run(withHook.WithEnv(limit + "1024")).Fails("cannot limit the container's GPU memory")
		n.Background(without.WithEnv(limit + "1024"))
		n.StartPlugin().Await("are not enforced, as it was created while the plugin was away")
	})
}

func TestMemoryLimitThatALaterPluginSetsIsApplied(t *testing.T) {
	node.Test(t, withLimitingDriver, func(n *node.Node) {
		startNeighbour(n, "95", func(a *api.ContainerAdjustment) { a.AddEnv("NVIDIA_GPU_MEMORY_LIMIT", "1") })
		requireLimits(n, node.Workload(""), "0 1048576 1048576")
	})
}

func TestMemoryLimitThatCannotBeEnforcedIsReported(t *testing.T) {
	nvmlOff := withLimitingDriver
	nvmlOff.Flags = []string{"--nvml=off"}
	mig := withLimitingDriver
	mig.Prepare = func(n *node.Node) { withLimitingDriver.Prepare(n); n.Kernel.AddMIG(0, 1, 0) }
	for why, config := range map[string]node.Config{
		"driver " + node.Version + " cannot bound": {}, "NVML is turned off": nvmlOff, "the driver bounds no GPU in MIG mode": mig,
	} {
		t.Run(why, func(t *testing.T) {
			node.Test(t, config, func(n *node.Node) {
				n.Run(node.Workload("nvidia-smi").WithEnv("NVIDIA_GPU_MEMORY_LIMIT=1024")).OK()
				n.Plugin.Await("are not enforced, as " + why)
				if _, err := os.Stat(limitsSet); err == nil {
					t.Error("NVML was given a limit")
				}
			})
		})
	}
}

func TestSubcommandThatTheHookSkipsIsReported(t *testing.T) {
	node.Test(t, withLimitingDriver, func(n *node.Node) {
		writeForeignSpec(n, "later", "{hookName: createContainer, path: "+cdiHook+", args: [nvidia-cdi-hook, apply-future-limits, --now]}")
		n.Plugin.Await("apply-future-limits")
	})
}
