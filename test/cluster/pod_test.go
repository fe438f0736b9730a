//go:build node

package cluster

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"nri-nvidia-driver/test/node"
)

// pod has one container, which runs a script.
type pod struct {
	name, image, script string
	privileged          bool
	gpus                int
	// resource is what those are of, by default "gpu".
	resource string
	// class is its runtime class.
	class string
	env   map[string]string
	// hostPaths maps paths in the container to host paths, with HostToContainer propagation.
	hostPaths map[string]string
	// node is set for a pod that must not wait for the scheduler.
	node string
	// policy is its restart policy, by default Never.
	policy string
	// restartMissed is the value of its annotation for or against restarts.
	restartMissed string
	// mountedGPU is granted as the device plugin's volume-mounts strategy does it.
	mountedGPU bool
	// delayed waits at each start for as many seconds as its file in /run says.
	delayed bool
	// sidecar makes a second container, which has nothing to do with GPUs.
	sidecar string
}

var allGPUs = map[string]string{"NVIDIA_VISIBLE_DEVICES": "all"}

// cudaImage has the variable built in.
const cudaImage = "localhost/cuda:test"

func (c cluster) loadCUDAImage() {
	config := node.TestImage
	config.Env = append([]string{"NVIDIA_VISIBLE_DEVICES=all"}, config.Env...)
	c.ImportAs(cudaImage, config, node.Tools+"/roots/image")
}

func (c cluster) start(p pod) {
	c.Helper()
	var env, mounts, volumes strings.Builder
	for name, value := range p.env {
		fmt.Fprintf(&env, "{name: %s, value: %q},", name, value)
	}
	for inside, host := range p.hostPaths {
		name := fmt.Sprint("volume", volumes.Len())
		fmt.Fprintf(&mounts, "{name: %s, mountPath: %s, mountPropagation: HostToContainer},", name, inside)
		fmt.Fprintf(&volumes, "{name: %s, hostPath: {path: %s, type: DirectoryOrCreate}},", name, host)
	}
	if p.mountedGPU {
		mounts.WriteString("{name: gpu, mountPath: /var/run/nvidia-container-devices/0},")
		volumes.WriteString("{name: gpu, hostPath: {path: /dev/null}},")
	}
	var annotations, sidecar, delay, limits string
	// After a node's start, the kubelet fails a pod with a limit of 0 too if it comes before the device plugin.
	if p.gpus > 0 {
		limits = fmt.Sprintf("nvidia.com/%s: %d", cmp.Or(p.resource, "gpu"), p.gpus)
	}
	if p.delayed {
		delay = delayContainer(p.name)
		volumes.WriteString("{name: run, hostPath: {path: /run}},")
	}
	if p.restartMissed != "" {
		annotations = fmt.Sprintf("nri-nvidia-driver/restart-missed: %q", p.restartMissed)
	}
	if p.sidecar != "" {
		sidecar = fmt.Sprintf("- {name: sidecar, image: %q, command: [sh, -ec, %q], volumeMounts: [{name: volume0, mountPath: %s}]}",
			node.BaseImage, p.sidecar, startsDir)
	}
	c.Apply(fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: %s, annotations: {%s}}
spec:
  nodeName: %q
  runtimeClassName: %s
  restartPolicy: %s
  terminationGracePeriodSeconds: 0
  automountServiceAccountToken: false
  volumes: [%s]
  initContainers: [%s]
  containers:
    - {name: main, image: %q, command: [sh, -ec, %q], securityContext: {privileged: %t},
       resources: {limits: {%s}}, env: [%s], volumeMounts: [%s]}
    %s
`, p.name, annotations, p.node, cmp.Or(p.class, "null"), cmp.Or(p.policy, "Never"), &volumes, delay, cmp.Or(p.image, node.BaseImage), p.script, p.privileged,
		limits, &env, &mounts, sidecar))
}

func delayContainer(name string) string {
	return fmt.Sprintf(`{name: delay, image: %q, command: [sh, -c, "sleep $(cat /host-run/delay/%s || echo 0)"],
  volumeMounts: [{name: run, mountPath: /host-run}]}`, node.BaseImage, name)
}

// startsDir has a file for each container of a recording pod, with a line for each of its starts.
const startsDir = "/var/lib/starts"

func record(name string) string {
	return fmt.Sprintf(`if nvidia-smi >/dev/null 2>&1; then echo driver; else echo none; fi >>%s/%s; exec sleep infinity`, startsDir, name)
}

// recording returns the pod with a script that notes whether it has a driver, and then idles.
func (p pod) recording() pod {
	p.script, p.hostPaths, p.node = record(p.name), map[string]string{startsDir: startsDir}, "node"
	return p
}

// starts returns those notes, as in "none driver".
func starts(name string) string {
	content, _ := os.ReadFile(startsDir + "/" + name)
	return strings.Join(strings.Fields(string(content)), " ")
}

func (c cluster) awaitStarts(name, want string) {
	c.Helper()
	c.Eventually(fmt.Sprintf("the starts of %s to be %q", name, want), func() bool { return starts(name) == want })
}

// eventsOf lists the Events that we have written about a pod.
func eventsOf(name string) []string {
	return []string{"get", "events", "--field-selector=source=nri-nvidia-driver,involvedObject.name=" + name,
		`--output=jsonpath={range .items[*]}{.reason}: {.message}{"\n"}{end}`}
}

func (c cluster) awaitEvent(name, reason string) node.Result {
	c.Helper()
	return c.Await(reason, eventsOf(name)...)
}

// finish waits for a pod to succeed, and returns its log.
func (c cluster) finish(name string) node.Result {
	c.Helper()
	phase := c.Await("ed", "get", "pod", name, "--output=jsonpath={.status.phase}").Output
	log := c.Kubectl("logs", name)
	if phase != "Succeeded" {
		c.Fatalf("pod %s: %s\n%s", name, phase, log.Output)
	}
	return log
}

func (c cluster) run(p pod) node.Result {
	c.Helper()
	c.start(p)
	return c.finish(p.name)
}

// runValidatorsUntil keeps a few validator pods on their way until a condition
// holds, and requires that each of them ran nvidia-smi.
func (c cluster) runValidatorsUntil(what string, holds func() bool) {
	c.Helper()
	// Enough to leave the kubelet no pause, and too few to starve a small machine.
	const atOnce = 4
	var names []string
	finished := 0
	finishAllBut := func(left int) {
		for ; finished < len(names)-left; finished++ {
			c.finish(names[finished]).Has(gpu0)
		}
	}
	c.Eventually(what, func() bool {
		finishAllBut(atOnce - 1)
		name := fmt.Sprint("validator-", len(names))
		c.start(pod{name: name, privileged: true, env: allGPUs, script: "nvidia-smi"})
		names = append(names, name)
		return holds()
	})
	finishAllBut(0)
	c.Logf("%d validators ran until %s", len(names), what)
}

// startDevicePlugin runs NVIDIA's own device plugin, as the operator does.
func (c cluster) startDevicePlugin(strategy string) {
	c.Helper()
	c.startDevicePluginWith(strategy, strategy == "envvar")
}

func (c cluster) startDevicePluginWith(strategy string, passNodes bool) {
	c.Helper()
	image := c.Image(func(dir string) {
		c.Copy(node.Tools+"/device-plugin/nvidia-device-plugin", dir+"/usr/bin/nvidia-device-plugin")
	})
	c.start(pod{
		name: "device-plugin", image: image, script: "exec nvidia-device-plugin", privileged: true,
		env: map[string]string{
			"NVIDIA_VISIBLE_DEVICES": "all", "DEVICE_LIST_STRATEGY": strategy, "PASS_DEVICE_SPECS": fmt.Sprint(passNodes),
			"NVIDIA_DRIVER_ROOT": "/run/nvidia/driver", "NVIDIA_DEV_ROOT": "/", "NVIDIA_CDI_HOOK_PATH": node.StateDir + "/bin/nvidia-cdi-hook",
		},
		hostPaths: map[string]string{
			"/var/lib/kubelet/device-plugins": "/var/lib/kubelet/device-plugins", "/var/run/cdi": "/var/run/cdi", "/driver-root": "/run/nvidia/driver",
		},
	})
	c.Await("[2]", "get", "node/node", `--output=jsonpath=[{.status.allocatable.nvidia\.com/gpu}]`)
}
