package cri

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/problem"
)

const (
	timeout = 20 * time.Second
	// maxMessage is the kubelet's own limit.
	maxMessage = 16 << 20
)

// usualSockets are those of containerd, k3s and RKE2, k0s, MicroK8s and CRI-O.
var usualSockets = []string{
	"/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock", "/run/k0s/containerd.sock",
	"/var/snap/microk8s/common/run/containerd.sock", "/run/crio/crio.sock",
}

// Runtime is the CRI socket. If its path is empty, the usual ones are tried. It connects anew for each question, as there are few.
type Runtime hostsocket.Socket

// session must be closed, also after an error.
type session struct {
	ctx        context.Context
	close      context.CancelFunc
	client     api.RuntimeServiceClient
	containers []*api.Container
}

// open finds the runtime that has the container id. If id is empty, that is the kubelet's: of several, the one with
// the newest live container, as another may have some left over. Failing that, it is the last that answers,
// since a Kubernetes distribution that brings a runtime does not use the OS's own containerd.
func (r Runtime) open(ctx context.Context, id string) (s session, failure error) {
	s.ctx, s.close = context.WithTimeout(ctx, timeout)
	paths := usualSockets
	if r.Path != "" {
		paths = []string{r.Path}
	}
	for _, path := range paths {
		conn, err := grpc.NewClient("passthrough:///localhost",
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)),
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
				return hostsocket.Socket{Host: r.Host, Path: path}.Dial()
			}))
		if err != nil {
			return s, err
		}
		context.AfterFunc(s.ctx, func() { conn.Close() })
		client := api.NewRuntimeServiceClient(conn)
		listed, err := client.ListContainers(s.ctx, &api.ListContainersRequest{Filter: &api.ContainerFilter{Id: id}})
		found := slices.DeleteFunc(listed.GetContainers(), func(c *api.Container) bool {
			return id == "" && c.GetState() == api.ContainerState_CONTAINER_EXITED
		})
		failure = cmp.Or(failure, err)
		if err == nil && (s.client == nil || newest(found) >= newest(s.containers)) {
			s.client, s.containers = client, found
		}
		if id != "" && len(found) > 0 {
			break
		}
	}
	// One that was too slow may have been the kubelet's.
	if s.client != nil && s.ctx.Err() == nil {
		return s, nil
	}
	s.containers = nil
	return s, problem.Wrap(fmt.Errorf("cannot reach the runtime through CRI: %w", cmp.Or(s.ctx.Err(), failure)),
		"give --cri-socket the socket that the kubelet uses")
}

func newest(containers []*api.Container) int64 {
	created := int64(-1)
	for _, c := range containers {
		created = max(created, c.GetCreatedAt())
	}
	return created
}

// Several reports whether the node may have more than one runtime.
func (r Runtime) Several() bool { return len(r.Sockets()) > 1 }

// KubeletsStartedLast tells by the sockets alone, for a node that has no container yet. A
// Kubernetes distribution that brings a runtime does not use the OS's own containerd.
func (r Runtime) KubeletsStartedLast() bool {
	sockets, named := r.Sockets(), hostsocket.Socket{Host: r.Host, Path: cmp.Or(r.Path, usualSockets[0])}
	return len(sockets) > 0 && (sockets[0] == named.Identity()) == (r.Path != "")
}

// Sockets returns those that exist, the newest first.
func (r Runtime) Sockets() (found []hostsocket.Identity) {
	for _, path := range append([]string{r.Path}, usualSockets...) {
		if socket := (hostsocket.Socket{Host: r.Host, Path: path}).Identity(); !socket.Made.IsZero() && !slices.Contains(found, socket) {
			found = append(found, socket)
		}
	}
	slices.SortStableFunc(found, func(a, b hostsocket.Identity) int { return b.Made.Compare(a.Made) })
	return found
}
