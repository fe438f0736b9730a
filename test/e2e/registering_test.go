//go:build node

package e2e

// When we register with NRI, and with which runtime.

import (
	"context"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/test/node"
)

// drain has a container sit out a long grace period, until the result is called.
func drain(n *node.Node) (end func()) {
	// As process 1, it has no handler for SIGTERM.
	stopping, stopped := n.Background(node.Container{}), make(chan struct{})
	go func() {
		_, _ = n.CRI.StopContainer(context.Background(), &cri.StopContainerRequest{ContainerId: stopping, Timeout: 3600})
		close(stopped)
	}()
	n.Run(node.Container{Script: "true"}).OK()
	return func() {
		n.Must(syscall.Kill(n.PID(stopping), syscall.SIGKILL))
		<-stopped
	}
}

func TestNodeWithNoGPUIsReadyAndNeverRegisters(t *testing.T) {
	node.Test(t, node.Config{NoGPU: true, NoPlugin: true}, func(n *node.Node) {
		end := drain(n)
		n.Plugin = n.Spawn(node.Binary, node.Listening...)
		n.Plugin.Await("this node has no NVIDIA GPU")
		awaitStatus(n, "/readyz", http.StatusOK)
		n.Run(node.Container{Script: "true"}).OK()
		doctor(n).Has("the plugin does not register")
		end()
		throughout(n, time.Second, "we stay out", func() bool { return !strings.Contains(n.Plugin.Log(), "connected") })

		n.Kernel.Plug()
		n.Plugin.Await("connected to the runtime")
	})
}

func TestPreInstalledPluginStaysOutUntilThereIsAGPU(t *testing.T) {
	config := launched
	config.NoGPU = true
	node.Test(t, config, func(n *node.Node) {
		n.Eventually("it to idle", fileHas(launchedLog, "this node has no NVIDIA GPU"))
		n.Run(node.Container{Script: "true"}).OK()
		if log := n.Read(launchedLog); strings.Contains(log, "decided") {
			t.Errorf("it was asked:\n%s", log)
		}
		n.Kernel.Load(node.COS.Install(n, node.Version))
		awaitConnections(n, 1)
		n.Eventually("the driver", func() bool { return n.Run(node.Workload("nvidia-smi")).Code == 0 })
	})
}

func TestOurOwnDeathIsNotBlamedOnTheRuntime(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		for range 3 {
			end := drain(n)
			plugin := n.Spawn(node.Binary)
			plugin.Await("has yet to synchronize")
			plugin.Stop(syscall.SIGKILL)
			end()
		}
		n.RestartContainerd()
		if log := n.StartPlugin().Log(); strings.Contains(log, "level=warn") {
			t.Errorf("the log:\n%s", log)
		}
	})
}

// podStopper is another NRI plugin, which holds the runtime in the middle of removing a pod.
type podStopper struct{ synchronized, reached, release chan struct{} }

func (p podStopper) Synchronize(context.Context, []*api.PodSandbox, []*api.Container) ([]*api.ContainerUpdate, error) {
	close(p.synchronized)
	return nil, nil
}

func (p podStopper) StopPodSandbox(context.Context, *api.PodSandbox) error {
	close(p.reached)
	<-p.release
	return nil
}

// The kubelet removes a pod's containers first. crictl does not, and nothing shows us that it is at work.
func TestDeadlockBesideThePodThatIsBeingRemovedIsNamedAndEndsWithARestart(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true, NRITimeout: time.Minute}, func(n *node.Node) {
		request := n.Request(node.Container{Script: "true"})
		n.CreateFrom(request)
		stopper := podStopper{make(chan struct{}), make(chan struct{}), make(chan struct{})}
		client, err := stub.New(stopper, stub.WithPluginName("stopper"), stub.WithPluginIdx("10"), stub.WithOnClose(func() {}))
		n.Must(err)
		n.Must(client.Start(t.Context()))
		<-stopper.synchronized
		go n.CRI.RemovePodSandbox(t.Context(), &cri.RemovePodSandboxRequest{PodSandboxId: request.GetPodSandboxId()}) //nolint:errcheck // it never ends
		<-stopper.reached
		n.Plugin = n.Spawn(node.Binary)
		n.Plugin.Await("has yet to synchronize")
		close(stopper.release)
		throughout(n, 3*time.Second, "containerd hangs", func() bool { return !strings.Contains(n.Plugin.Log(), "connected to") })
		doctor(n).Fails("deadlocked, as when a pod is removed with its containers", "needs a restart")

		n.Containerd.Stop(syscall.SIGKILL)
		n.StartContainerd()
		n.Plugin.Await("connected to the runtime")
	})
}

func TestWeFollowTheRuntimeThatTheKubeletUses(t *testing.T) {
	for name, leftovers := range map[string]bool{"from one that is unused": false, "from one that has old pods": true} {
		t.Run(name, func(t *testing.T) {
			node.Test(t, node.Config{Flags: node.Listening}, func(n *node.Node) {
				if leftovers {
					n.Background(node.Container{})
				}
				k3s := n.StartSecondContainerd(false)
				if !leftovers {
					n.Plugin.AwaitCount("connected to the runtime", 2)
				}
				first := k3s.Background(node.Container{})
				n.Plugin.AwaitCount("connected to the runtime", 2)
				k3s.Run(node.Workload("nvidia-smi")).OK(gpu0)
				doctor(n).OK()

				// The path is the first one's again, and the kubelet's containers are not.
				if n.RestartContainerd(); !leftovers {
					k3s.Remove(first)
				}
				throughout(n, 7*time.Second, "we stay", func() bool { return strings.Count(n.Plugin.Log(), "connected to the runtime") == 2 })
				k3s.Run(node.Workload("nvidia-smi")).OK(gpu0)
			})
		})
	}
}

func TestDoctorFailsIfWeAreOnAnotherRuntimeThanTheKubelet(t *testing.T) {
	node.Test(t, node.Config{Flags: node.Listening}, func(n *node.Node) {
		k3s := n.StartSecondContainerd(true)
		workload := k3s.Background(node.Workload(""))
		awaitStatus(n, "/readyz", http.StatusServiceUnavailable)
		doctor(n).Fails("another runtime than the kubelet's", "turn NRI on in the kubelet's runtime")
		k3s.Remove(workload)
		awaitStatus(n, "/readyz", http.StatusOK)
	})
}
