// Package kubelet reads what the node's kubelet knows of GPUs: which pod holds which, and who else hands them out.
package kubelet

import (
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	// PluginDir is the same for every kubelet, whatever its --root-dir.
	PluginDir = "/var/lib/kubelet/device-plugins"
	// GPUResource is what pods request.
	GPUResource = "nvidia.com/gpu"

	timeout    = 2 * time.Second
	maxEntries = 4096
)

// usualRoots are those of most kubelets, of k0s and of MicroK8s.
var usualRoots = []string{"/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"}

// Kubelet is the one of a host.
type Kubelet struct {
	Host *rootfs.Root
	// Root is its --root-dir. If that is empty, the usual ones are tried.
	Root string
}

func (k Kubelet) roots() []string {
	if k.Root != "" {
		return []string{k.Root}
	}
	return usualRoots
}

// Client speaks gRPC over a connection that is open already, and closes it in the end.
func Client(conn net.Conn) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return conn, nil }))
}

// InUse returns the devices of the pods that the kubelet runs or is about to. The question also makes it forget
// those of pods that have ended, which its checkpoint shows once any device plugin has sent it a list.
func (k Kubelet) InUse(ctx context.Context) (devices map[Device]bool, failure error) {
	for _, root := range k.roots() {
		conn, err := hostsocket.Socket{Host: k.Host, Path: root + "/pod-resources/kubelet.sock"}.Dial()
		if err == nil {
			return listDevices(ctx, conn)
		}
		failure = errors.Join(failure, err)
	}
	return nil, failure
}

func listDevices(ctx context.Context, conn net.Conn) (map[Device]bool, error) {
	defer conn.Close()
	client, err := Client(conn)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	response, err := podresources.NewPodResourcesListerClient(client).List(ctx, &podresources.ListPodResourcesRequest{})
	inUse := map[Device]bool{}
	for _, pod := range response.GetPodResources() {
		for _, container := range pod.GetContainers() {
			for _, devices := range container.GetDevices() {
				for _, id := range devices.GetDeviceIds() {
					inUse[Device{devices.GetResourceName(), id}] = true
				}
			}
		}
	}
	return inUse, err
}
