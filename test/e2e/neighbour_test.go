//go:build node

package e2e

import (
	"context"
	"syscall"
	"testing"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/test/node"
)

// neighbour is another NRI plugin, which adjusts every container.
type neighbour struct {
	adjust       func(*api.ContainerAdjustment)
	synchronized chan struct{}
}

func (p neighbour) Synchronize(context.Context, []*api.PodSandbox, []*api.Container) ([]*api.ContainerUpdate, error) {
	close(p.synchronized)
	return nil, nil
}

func (p neighbour) CreateContainer(context.Context, *api.PodSandbox, *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	adjustment := &api.ContainerAdjustment{}
	p.adjust(adjustment)
	return adjustment, nil, nil
}

func startNeighbour(n *node.Node, index string, adjust func(*api.ContainerAdjustment)) {
	logrus.SetLevel(logrus.ErrorLevel)
	p := neighbour{adjust, make(chan struct{})}
	client, err := stub.New(p, stub.WithPluginName("neighbour"), stub.WithPluginIdx(index), stub.WithOnClose(func() {}))
	n.Must(err)
	n.Must(client.Start(context.Background()))
	<-p.synchronized
}

// addNode gives no mode, like GKE's device injector.
func addNode(adjustment *api.ContainerAdjustment, path string, major, minor int64) {
	adjustment.AddDevice(&api.LinuxDevice{Path: path, Type: "c", Major: major, Minor: minor})
}

func TestCoreNeighbourMayAddWhatWeDo(t *testing.T) {
	const share = "/var/run/nvidia-persistenced"
	for _, c := range []struct{ name, index, runtime string }{
		{"before us", "10", ""}, {"before us with crun", "10", "crun"},
		{"after us", "95", ""}, {"after us with seccomp's runc", "95", "runc"}, {"after us with crun", "95", "crun"},
	} {
		t.Run(c.name, func(t *testing.T) {
			config := node.Config{Runtime: c.runtime, Needs: []string{"conda"}, Flags: []string{"--trusted-namespace=trusted"}}
			config.Prepare = func(n *node.Node) { listen(n, persistenced, 0) }
			node.Test(t, config, func(n *node.Node) {
				n.Run(node.Workload("ls " + share + "/socket")).OK()
				startNeighbour(n, c.index, func(a *api.ContainerAdjustment) {
					addNode(a, "/dev/nvidia0", 195, 0)
					addNode(a, "/dev/nvidiactl", 195, 255)
					addNode(a, "/dev/nvidia-uvm", int64(n.Kernel.UVMMajor), 0)
					a.AddMount(&api.Mount{Source: share, Destination: share, Type: "bind", Options: []string{"bind", "ro"}})
					a.AddEnv("NVIDIA_VISIBLE_DEVICES", gpu0)
					a.AddEnv("LD_LIBRARY_PATH", "/usr/local/nvidia/lib64")
				})
				const script = "nvidia-smi; cuda-check; ls " + share + "/socket"
				for _, container := range []node.Container{node.Workload(script), asks(gpu0, script)} {
					container.User = 1000
					n.Run(container).OK(gpu0, "CUDA works on 1 GPUs").Lacks(gpu1)
				}
				n.Run(node.Validator(script)).OK("CUDA works")
			})
		})
	}
}

func TestGPUThatALaterNeighbourGrantsIsReportedAndStartsNoLoop(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		startNeighbour(n, "95", func(a *api.ContainerAdjustment) { addNode(a, "/dev/nvidia0", 195, 0) })
		n.Background(node.Container{})
		n.Plugin.Await("give that plugin an index below ours")
		n.Plugin.Stop(syscall.SIGTERM)
		if ruledOut := n.Glob(node.StateDir + "/restarted/*"); len(ruledOut) != 1 {
			t.Errorf("the next instance is told %v", ruledOut)
		}
	})
}
