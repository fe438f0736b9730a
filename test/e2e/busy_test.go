//go:build node

package e2e

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/test/node"
)

// requesting starts a container with the weight that the kubelet gives to a request for CPU.
func requesting(n *node.Node, millicores int64, c node.Container) string {
	request := n.Request(c)
	request.Config.Linux.Resources = &cri.LinuxContainerResources{CpuShares: millicores * 1024 / 1000}
	id, err := n.Launch(request)
	n.Must(err)
	return id
}

func TestChartsCPURequestServesAllOnABusyNode(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		var values struct {
			Resources struct{ Requests struct{ CPU string } }
		}
		n.Must(yaml.Unmarshal([]byte(n.Read(node.Repo+"/deployments/helm/nri-nvidia-driver/values.yaml")), &values))
		var millicores int64
		_, err := fmt.Sscanf(values.Resources.Requests.CPU, "%dm", &millicores)
		n.Must(err)
		requesting(n, millicores, node.Container{
			Privileged: true, Mounts: map[string]string{"/host": "/"}, Propagation: node.Bidirectional,
			Command: append([]string{"/host" + node.Binary, "--host-root=/host", "--log-file=/host/tmp/plugin.log"}, node.Listening...),
		})
		n.Eventually("the plugin", fileHas("/tmp/plugin.log", "connected to the runtime"))
		// Four times the weight that pods can request, for the host's own services and a margin.
		for range runtime.NumCPU() {
			requesting(n, 4000, node.Container{Script: strings.Repeat("(while true; do true; done) & ", 4) + "wait"})
		}

		const count, parallel = 100, 4
		served := 0
		ids := make(chan string, parallel)
		for range count / parallel {
			for range parallel {
				request := n.Request(node.Workload("probe load libcuda.so.1"))
				go func() {
					id, _ := n.Launch(request)
					ids <- id
				}()
			}
			for range parallel {
				if id := <-ids; id != "" && n.Wait(id).Code == 0 {
					served++
				}
			}
		}
		if t.Logf("%d of %d were served with %dm", served, count, millicores); served < count {
			t.Error(n.Read("/tmp/plugin.log"))
		}
	})
}
