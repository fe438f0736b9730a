//go:build node

package cluster

import (
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

var gpu0, gpu1 = node.UUID(0), node.UUID(1)

// driverValidation takes the steps of the operator's validator, v26.7.0.
var driverValidation = pod{
	name: "driver-validation", privileged: true, env: allGPUs,
	hostPaths: map[string]string{"/host": "/", "/run/nvidia/driver": "/run/nvidia/driver"},
	script: `for smi in /usr/bin/nvidia-smi /opt/bin/nvidia-smi; do
		if chroot /host $smi; then echo "driver root: /"; exit; fi
	done
	root=/run/nvidia/driver
	until LD_PRELOAD=$root/usr/lib64/libnvidia-ml.so.1 $root/usr/bin/nvidia-smi; do sleep 1; done
	test ! -e $root/dev; echo "driver root: $root"`,
}

func TestDefaultInstallPassesTheOperatorsValidation(t *testing.T) {
	for name, host := range map[string]struct {
		node.Config
		root string
	}{
		"Talos":   {node.Config{Host: node.Talos112}, "/run/nvidia/driver"},
		"Flatcar": {node.Config{Host: node.Flatcar, Prepare: flatcarCache}, "/"},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, host.Config, func(c cluster) {
				c.Install()
				c.run(driverValidation).Has(gpu0, "driver root: "+host.root+"\n")
				c.run(pod{name: "toolkit-validation", privileged: true, env: allGPUs, script: "nvidia-smi; cuda-check"}).Has(gpu0, gpu1, "CUDA works")
				c.lacksOnlyAnAllocator(c.doctor())

				// The host's own files are writable meanwhile, so only our mounts stand in the way.
				c.Change(func() {
					c.run(pod{name: "writer", privileged: true, env: allGPUs, hostPaths: map[string]string{"/host-run": "/run"},
						script: `for file in $(find /usr/lib/nri-nvidia-driver /host-run/nvidia/driver/usr /host-run/nri-nvidia-driver/generations/*/ ! -type l); do
							if touch $file 2>/dev/null; then echo wrote $file; else echo kept $file; fi; done`,
					}).Has("kept /usr/lib/nri-nvidia-driver/bin/nvidia-smi", "kept /host-run/nvidia/driver/usr/bin/nvidia-smi").Lacks("wrote")
				})
			})
		})
	}
}

func TestLateDriverReachesPodsThatAreWaiting(t *testing.T) {
	test(t, node.Config{NoDriver: true}, func(c cluster) {
		// The plain manifest this time. With no GPU, its pod is ready all the same.
		c.Kubectl("apply", "-f", node.Repo+"/deployments/nri-nvidia-driver.yaml").OK()
		c.AwaitPlugin()
		c.start(driverValidation)
		// The steps of the DRA driver's start-up check.
		c.start(pod{name: "dra", privileged: true, env: map[string]string{"NVIDIA_VISIBLE_DEVICES": "void"}, hostPaths: map[string]string{"/parent": "/run/nvidia"},
			script: `ln -s /parent/driver /driver-root
			until smi=$(find /driver-root/usr/bin -maxdepth 1 -type f -name nvidia-smi) && nvml=$(find -L /driver-root/usr/lib64 -maxdepth 1 -type f -name libnvidia-ml.so.1) &&
				env -i LD_PRELOAD=$nvml $smi --version; do echo waiting; sleep 1; done`})
		c.Await("waiting", "logs", "dra")
		c.Await("not found", "logs", driverValidation.name)

		// These pods' /dev was copied before the module made any node, so they get them as NVML would.
		for _, name := range []string{"dra", driverValidation.name} {
			c.Kubectl("exec", name, "--", "sh", "-ec", "mknod /dev/nvidiactl c 195 255; mknod /dev/nvidia0 c 195 0").OK()
		}
		c.Kernel.Load(node.COS.Install(c.Node, node.Version))
		c.finish("dra").Has("driver " + node.Version)
		c.finish(driverValidation.name).Has("driver root: /run/nvidia/driver")
		// So did ours, and NVML still sees the GPUs.
		c.Kubectl("exec", namespace, "daemonset/nri-nvidia-driver", "--", "nri-nvidia-driver", "discover").OK("CUDA 12.4").Lacks("Warning")
	})
}

func TestRealDevicePluginGivesOneGPUOnce(t *testing.T) {
	for strategy, reason := range map[string]string{"envvar": "device-node", "volume-mounts": "device-mount", "cdi-cri": "has-driver"} {
		t.Run(strategy, func(t *testing.T) {
			test(t, node.Config{}, func(c cluster) {
				c.Install()
				c.startDevicePlugin(strategy)
				output := c.run(pod{name: "workload", gpus: 1, script: `nvidia-smi; cuda-check; for minor in 0 1; do mknod /tmp/gpu$minor c 195 $minor; done
					probe open /tmp/gpu0 /tmp/gpu1; grep libcuda /proc/mounts`}).Has("CUDA works on 1 GPUs", "granted", "denied").Output
				// A spec mounts the published file a second time, at a path of its own.
				output = strings.Replace(output, " /usr/lib64/libcuda.so.", "", map[string]int{"cdi-cri": 1}[strategy])
				if strings.Count(output, "UUID: ") != 1 || strings.Count(output, "libcuda.so."+node.Version+" ") != 1 {
					t.Errorf("want one GPU and one libcuda:\n%s", output)
				}
				c.Await("pod=workload reason="+reason, "logs", namespace, "daemonset/nri-nvidia-driver")
				c.run(pod{name: "tenant", env: allGPUs, script: "! command -v nvidia-smi"})
			})
		})
	}
}

func TestUpgradeRestartAndUninstallLeaveNothing(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		bare := c.hostState()
		c.Install()
		installed := c.hostState()
		c.startRunning()

		// Pods keep coming during the rolling update, and none may be missed.
		c.Helm("upgrade", "nri-nvidia-driver", chart, "--set=logFormat=json").OK()
		c.runValidatorsUntil("the end of the rolling update", c.PluginSettled)
		c.Await(`"connected to the runtime"`, "logs", namespace, "daemonset/nri-nvidia-driver").Lacks("without the driver", "has no driver")
		for range 2 {
			c.Kubectl("delete", "pods", namespace, "--all").OK()
			c.AwaitPlugin()
		}
		c.requireState(installed)

		c.uninstall()
		c.Apply(c.Helm("template", "nri-nvidia-driver", chart, "--set=cleanup.nodes={node}").OK().Output)
		c.Kubectl("wait", namespace, "--for=condition=complete", "jobs", "--all", "--timeout=90s").OK()
		c.requireState(bare)
		c.Kubectl("exec", "running", "--", "cuda-check").OK("CUDA works")
	})
}

func TestDescribePodGivesTheCauseAndTheFix(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.Install()
		c.startDevicePlugin("envvar")
		c.Kernel.Unload()
		c.Kernel.Load(node.NewerVersion)
		c.Await("reboot the node", "logs", namespace, "daemonset/nri-nvidia-driver")
		c.start(pod{name: "workload", gpus: 1, script: "true"})
		c.Await("cannot serve this GPU container", "describe", "pod", "workload").
			Has("module is version "+node.NewerVersion, "files are "+node.Version, "reboot the node")
		c.awaitEvent("workload", "GPUDriverRefused").Has("reboot the node")
		c.Helm("template", chart, "--set=trustedNamespace={typo}").Fails("trustedNamespace")
		c.Helm("template", chart, "--set=nvml=off").OK(`NRI_NVIDIA_DRIVER_NVML, value: "off"`)
		c.Helm("template", chart, "--set=nvml=false").OK(`NRI_NVIDIA_DRIVER_NVML, value: "false"`)
		c.Helm("template", chart, "--set=nvml=never").Fails("nvml")
		c.Helm("template", chart, "--set=nvmlTimeout=0s").Fails("nvmlTimeout")
		c.Helm("template", chart, "--set=nvmlTimeout=0.5m").OK("0.5m")
	})
}
