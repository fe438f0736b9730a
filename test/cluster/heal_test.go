//go:build node

package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/test/node"
)

func gpuPod(name, policy string) pod {
	return pod{name: name, policy: policy, mountedGPU: true}.recording()
}

var askDoctor = []string{"exec", namespace, "daemonset/nri-nvidia-driver", "--", "nri-nvidia-driver", "doctor"}

func (c cluster) doctor() node.Result {
	return c.Kubectl(askDoctor...)
}

func (c cluster) lacksOnlyAnAllocator(report node.Result) {
	c.Helper()
	if strings.Count(report.OK(noAllocator).Lacks("FAIL").Output, "WARN") != 1 {
		c.Fatalf("want one warning:\n%s", report.Output)
	}
}

func (c cluster) uninstall() {
	c.Helper()
	// Helm 4's own --wait sometimes gives up at once.
	c.Helm("uninstall", "nri-nvidia-driver", "--cascade=foreground").OK()
	c.Kubectl("wait", namespace, "--for=delete", "daemonset/nri-nvidia-driver", "--timeout=90s").OK()
}

func TestMissedContainerIsRestartedOnlyWhenAllAllowsIt(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		optedOut := gpuPod("opted-out", "Always")
		optedOut.restartMissed = "false"
		pods := []pod{gpuPod("always", "Always"), gpuPod("never", "Never"), gpuPod("annotated", "OnFailure"), optedOut}
		for _, p := range pods {
			c.start(p)
			c.awaitStarts(p.name, "none")
		}
		c.Kubectl("annotate", "pod", "annotated", "nri-nvidia-driver/restart-missed=false").OK()

		c.Install("--set=restartMaxAge=1s")
		c.awaitEvent("always", "GPUDriverMissed").Has("older than 1s", `kubectl delete pod --namespace "default" "always"`)
		c.uninstall()

		c.Install()
		c.awaitStarts("always", "none driver")
		c.awaitEvent("always", "GPUDriverRestarted")
		c.Kubectl("describe", "pod", "always").OK("Exit Code:    137", "the kubelet starts it again")
		c.awaitEvent("never", "its restart policy is Never")
		c.awaitEvent("annotated", "has the annotation")
		c.awaitEvent("opted-out", "has the annotation")
		c.doctor().Fails(`"never"`, `"annotated"`, `"opted-out"`).Lacks(`"always"`)

		// Missed a second time, it is left alone, also by a new instance.
		c.uninstall()
		c.Ctr("tasks", "kill", "--signal=KILL", c.running("always").GetId()).OK()
		c.awaitStarts("always", "none driver none")
		c.Install()
		c.awaitEvent("always", "a restart was tried")
		for _, p := range pods[1:] {
			c.awaitStarts(p.name, "none")
		}
	})
}

// running returns the container of a pod whose name begins so.
func (c cluster) running(pod string) *cri.Container {
	listing, err := c.CRI.ListContainers(context.Background(), &cri.ListContainersRequest{})
	c.Must(err)
	for _, container := range listing.GetContainers() {
		if container.GetState() == cri.ContainerState_CONTAINER_RUNNING && strings.HasPrefix(container.GetLabels()["io.kubernetes.pod.name"], pod) {
			return container
		}
	}
	c.Fatalf("%s runs no container", pod)
	return nil
}

func TestOnlyAPodThatAskedIsToldThatItGotNothing(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.loadCUDAImage()
		c.Install()
		for _, p := range []pod{
			{name: "inherits", image: cudaImage}, {name: "declines", image: cudaImage, env: map[string]string{"NVIDIA_VISIBLE_DEVICES": "none"}},
			{name: "asks", env: allGPUs}, {name: "asks-again", image: cudaImage, env: allGPUs},
		} {
			c.start(p.recording())
			c.awaitStarts(p.name, "none")
		}
		c.awaitEvent("asks", "GPUNotGranted").Has("Request the resource nvidia.com/gpu")
		c.awaitEvent("asks-again", "GPUNotGranted")
		c.Kubectl(eventsOf("inherits")...).OK().Lacks("GPU")
		c.Kubectl(eventsOf("declines")...).OK().Lacks("GPU")
		c.doctor().OK("kubernetes-api", `pod "inherits"`, `pod "asks"`, `pod "asks-again"`).Lacks(`pod "declines"`)
		c.Kubectl("delete", "pods", "--all").OK()
		c.lacksOnlyAnAllocator(c.Await("no running container was denied", askDoctor...))
	})
}

func TestAPIServerThatDoesNotAnswerDelaysNoContainer(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		c.start(gpuPod("early", "Always"))
		c.awaitStarts("early", "none")
		c.CutOff.Store(true)
		c.Install()
		c.run(pod{name: "asks", env: allGPUs, script: "true"})
		c.run(pod{name: "served", privileged: true, env: allGPUs, script: "nvidia-smi"})
		c.Await("its restart is held up", "logs", namespace, "daemonset/nri-nvidia-driver").Lacks("lost the runtime")
		c.doctor().Fails("Events and restarts are held up", `"early"`)
		c.awaitStarts("early", "none")

		c.CutOff.Store(false)
		c.awaitStarts("early", "none driver")
		c.awaitEvent("early", "GPUDriverRestarted")
	})
}

func TestChartGrantsTheLeastAndKeepsUsFromTheOOMKiller(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		rights := func() (granted []string) {
			listing := c.Kubectl("auth", "can-i", "--list", "--no-headers", namespace, "--as=system:serviceaccount:nri-nvidia-driver:nri-nvidia-driver").OK()
			for line := range strings.Lines(listing.Output) {
				// The others are what every account has.
				if !strings.HasPrefix(line, " ") && !strings.HasPrefix(line, "selfsubject") {
					granted = append(granted, strings.Join(strings.Fields(line), " "))
				}
			}
			return granted
		}
		const always = "events [] [] [create patch], runtimeclasses.node.k8s.io [] [] [get], " +
			"daemonsets.apps [] [nvidia-operator-validator] [get], daemonsets.apps [] [nvidia-driver-daemonset] [get], clusterpolicies.nvidia.com [] [] [list]"
		for _, step := range []struct{ value, want string }{
			{"logLevel=info", always + ", pods [] [] [get deletecollection], nodes/status [] [] [patch], " +
				"nodes [] [] [list watch patch], resourceslices.resource.k8s.io [] [] [list]"},
			{"restartMissed=false,nodeStatus.enabled=false", always},
			{"kubernetesAPI=false", ""},
		} {
			c.Helm("upgrade", "--install", "nri-nvidia-driver", chart, "--set="+step.value).OK()
			want := strings.Join(slices.Sorted(strings.SplitSeq(step.want, ", ")), ", ")
			c.Eventually("the rights to be "+want, func() bool { return strings.Join(slices.Sorted(slices.Values(rights())), ", ") == want })
		}
		c.AwaitPlugin()
		c.Kubectl("get", "pods", namespace, "--output=yaml").OK().Lacks("serviceAccountToken")
		c.doctor().OK().Lacks("kubernetes-api")

		// The node here may not lower a score, so this is what the kubelet asked for.
		status, err := c.CRI.ContainerStatus(context.Background(),
			&cri.ContainerStatusRequest{ContainerId: c.running("nri-nvidia-driver").GetId(), Verbose: true})
		c.Must(err)
		var info struct {
			Config struct {
				Linux struct{ Resources *cri.LinuxContainerResources }
			}
		}
		c.Must(json.Unmarshal([]byte(status.GetInfo()["info"]), &info))
		if got := info.Config.Linux.Resources; got.GetOomScoreAdj() != -997 || got.GetCpuShares() < 102 {
			t.Errorf("its resources are %v", got)
		}
	})
}
