//go:build node

package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

// bystander is a privileged container of a CUDA image, which notes its starts under its name.
func bystander(name, more, mounts string) string {
	return fmt.Sprintf(`{name: %s, image: %q, command: [sh, -ec, %q], securityContext: {privileged: true}, %s
  volumeMounts: [{name: starts, mountPath: %s}, %s]}`, name, cudaImage, record(name), more, startsDir, mounts)
}

const bystanderPod = `nodeName: node, terminationGracePeriodSeconds: 0, volumes: [{name: starts, hostPath: {path: ` + startsDir + `, type: DirectoryOrCreate}},
  {name: lib, hostPath: {path: /var/lib/own-lib}}, {name: gpu, hostPath: {path: /dev/null}}]`

func TestFirstInstallStopsNoBystander(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.loadCUDAImage()
		c.Must(os.CopyFS("/var/lib/own-lib", os.DirFS(node.Tools+"/roots/image/usr/lib")))
		idle := fmt.Sprintf("{name: main, image: %q, command: [sleep, infinity]}", node.BaseImage)
		const sidecar, allotment = "restartPolicy: Always,", "{name: gpu, mountPath: /var/run/nvidia-container-devices/0}"
		specs := map[string]string{
			"sidecar":          "restartPolicy: Never, initContainers: [" + bystander("sidecar", sidecar, "") + "], containers: [" + idle + "]",
			"allotted-sidecar": "restartPolicy: Never, initContainers: [" + bystander("allotted-sidecar", sidecar, allotment) + "], containers: [" + idle + "]",
			"init":             "initContainers: [" + bystander("init", "", "") + "], containers: [" + idle + "]",
			"declines":         "containers: [" + bystander("declines", "env: [{name: NVIDIA_VISIBLE_DEVICES, value: none}],", "") + "]",
			"own-lib":          "containers: [" + bystander("own-lib", "", "{name: lib, mountPath: /lib, readOnly: true}") + "]",
		}
		for name, spec := range specs {
			c.Apply(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {%s, %s}}", name, bystanderPod, spec))
		}
		c.Apply(fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: job}, spec: {backoffLimit: 0, template: {spec: {%s, restartPolicy: OnFailure, containers: [%s]}}}}",
			bystanderPod, bystander("job", "", "")))
		optedIn := pod{name: "opted-in", image: cudaImage, privileged: true, policy: "Always", restartMissed: "true"}.recording()
		c.start(optedIn)
		bystanders := []string{"sidecar", "allotted-sidecar", "init", "declines", "own-lib", "job"}
		for _, name := range append(bystanders, optedIn.name) {
			c.awaitStarts(name, "none")
		}

		c.Install()
		c.awaitStarts(optedIn.name, "none driver")
		for _, name := range bystanders {
			if starts(name) != "none" {
				t.Fatalf("the starts of %s are %q", name, starts(name))
			}
		}
		for _, name := range []string{"sidecar", "init", "own-lib"} {
			c.awaitEvent(name, "nobody allotted it a GPU")
		}
		c.awaitEvent("allotted-sidecar", "its restart policy is Never")
		c.Kubectl(eventsOf("declines")...).OK().Lacks("GPU")
		c.Kubectl("get", "job/job", "--output=jsonpath=[{.status.active}][{.status.failed}]").OK("[1][]")
	})
}

func TestPrivilegedPodThatTheDevicePluginAllottedAGPUIsRestarted(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.Install()
		c.startDevicePlugin("envvar")
		c.uninstall()
		c.start(pod{name: "allotted", privileged: true, gpus: 1, policy: "Always"}.recording())
		c.awaitStarts("allotted", "none")
		c.Install()
		c.awaitStarts("allotted", "none driver")
	})
}

func TestAllottedPodWaitsWithAnEventUntilCUDACanWork(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.Install()
		c.Kernel.UVMMajor = 0
		c.Kernel.Register()
		c.Await("nvidia_uvm module is not loaded", "logs", namespace, "daemonset/nri-nvidia-driver")
		c.start(pod{name: "workload", mountedGPU: true, script: "cuda-check"})
		c.awaitEvent("workload", "nvidia_uvm module is not loaded")
		c.Kernel.UVMMajor = 480
		c.Kernel.Register()
		c.finish("workload").Has("CUDA works")
	})
}

func TestUpgradeBesideADrainingPodHoldsUpNoOther(t *testing.T) {
	for name, config := range map[string]node.Config{"with a GPU": {}, "with none": {NoGPU: true}} {
		t.Run(name, func(t *testing.T) {
			test(t, config, func(c cluster) {
				c.Install()
				// As process 1, it has no handler for SIGTERM.
				c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: draining}, spec: {terminationGracePeriodSeconds: 3600,
  containers: [{name: main, image: %q, command: [sleep, infinity]}]}}`, node.BaseImage))
				c.Await("Running", "get", "pod/draining")
				c.Kubectl("delete", "pod/draining", "--wait=false").OK()
				c.Await("Stopping container", "describe", "pod/draining")

				c.Helm("upgrade", "nri-nvidia-driver", chart, "--set=logFormat=json").OK()
				c.Eventually("the new instance to decide", func() bool {
					log := c.Kubectl("logs", namespace, "--selector=app.kubernetes.io/name=nri-nvidia-driver", "--tail=-1").Output
					return strings.Contains(log, `"msg":"we register once pod \"draining\"`) || strings.Contains(log, `"msg":"idle, as this node has no NVIDIA GPU`)
				})
				c.run(pod{name: "ordinary", script: "true"})
				if !config.NoGPU {
					c.run(pod{name: "workload", mountedGPU: true, script: "cuda-check"})
					c.Ctr("tasks", "kill", "--signal=KILL", c.running("draining").GetId()).OK()
				}
				c.AwaitPlugin()
			})
		})
	}
}
