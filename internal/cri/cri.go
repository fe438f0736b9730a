// Package cri asks the runtime for what NRI cannot do or does not tell. It kills
// containers, and reads their status. Nothing here runs while a container waits.
package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/internal/hostsocket"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/internal/status"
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

// Runtime connects anew for each question, as there are few.
type Runtime struct {
	Host *rootfs.Root
	// Socket is a host path. If it is empty, the usual ones are tried.
	Socket string
}

// Container is one that has not ended.
type Container struct {
	ID string `json:"id"`
	status.Large
}

// ask calls question on the runtime that has containers. A node may have another, such as Docker's.
func (r Runtime) ask(ctx context.Context, question func(context.Context, api.RuntimeServiceClient, []*api.Container) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sockets, failure := usualSockets, error(nil)
	if r.Socket != "" {
		sockets = []string{r.Socket}
	}
	answered := false
	for _, socket := range sockets {
		conn, err := grpc.NewClient("passthrough:///localhost",
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)),
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return hostsocket.Dial(r.Host, socket) }))
		if err != nil {
			return err
		}
		defer conn.Close()
		client := api.NewRuntimeServiceClient(conn)
		listing, err := client.ListContainers(ctx, &api.ListContainersRequest{})
		if len(listing.GetContainers()) > 0 {
			return question(ctx, client, slices.DeleteFunc(listing.GetContainers(), func(c *api.Container) bool {
				return c.GetState() == api.ContainerState_CONTAINER_EXITED
			}))
		}
		answered, failure = answered || err == nil, cmp.Or(failure, err)
	}
	if answered {
		return nil
	}
	return problem.Wrap(fmt.Errorf("cannot reach the runtime through CRI: %w", failure),
		"give --cri-socket the socket that the kubelet uses")
}

// ErrNotRunning means that a container has ended, or has not begun.
var ErrNotRunning = errors.New("the container is not running")

// Kill ends a running container if approve, which is called just before, has no error.
// With any grace it could exit with 0, and its Job would count as done.
func (r Runtime) Kill(ctx context.Context, id string, approve func() error) error {
	result := ErrNotRunning
	err := r.ask(ctx, func(ctx context.Context, client api.RuntimeServiceClient, all []*api.Container) error {
		if !slices.ContainsFunc(all, func(c *api.Container) bool {
			return c.GetId() == id && c.GetState() == api.ContainerState_CONTAINER_RUNNING
		}) {
			return nil
		}
		if result = approve(); result == nil {
			_, result = client.StopContainer(ctx, &api.StopContainerRequest{ContainerId: id})
		}
		return nil
	})
	return cmp.Or(err, result)
}

// details is the part of containerd's verbose status that we read.
type details struct {
	// Config is what the kubelet asked for.
	Config struct{ Envs []struct{ Key string } }
	Spec   length `json:"runtimeSpec"`
}

// length takes the size of a JSON value, and keeps none of it.
type length int

func (l *length) UnmarshalJSON(value []byte) error {
	*l = length(len(value))
	return nil
}

func describe(ctx context.Context, client api.RuntimeServiceClient, id string) (d details, err error) {
	response, err := client.ContainerStatus(ctx, &api.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if err == nil {
		err = json.Unmarshal([]byte(response.GetInfo()["info"]), &d)
	}
	return d, err
}

// PodSets reports whether a container has a variable from the kubelet, and not just from its image.
func (r Runtime) PodSets(ctx context.Context, id, variable string) (sets bool, err error) {
	err = r.ask(ctx, func(ctx context.Context, client api.RuntimeServiceClient, _ []*api.Container) error {
		d, err := describe(ctx, client, id)
		sets = slices.Contains(d.Config.Envs, struct{ Key string }{variable})
		return err
	})
	return sets, err
}

// Larger returns the containers whose spec has more than so many bytes, the largest first.
func (r Runtime) Larger(ctx context.Context, bytes int) (large []Container, err error) {
	err = r.ask(ctx, func(ctx context.Context, client api.RuntimeServiceClient, all []*api.Container) error {
		for _, c := range all {
			// One may have gone meanwhile, and what there was time for is worth having.
			if d, _ := describe(ctx, client, c.GetId()); int(d.Spec) > bytes {
				large = append(large, Container{c.GetId(), status.Large{Bytes: int(d.Spec), Names: status.Names{
					Namespace: c.GetLabels()["io.kubernetes.pod.namespace"], Pod: c.GetLabels()["io.kubernetes.pod.name"],
					Container: c.GetMetadata().GetName(),
				}}})
			}
		}
		return nil
	})
	slices.SortStableFunc(large, func(a, b Container) int { return b.Bytes - a.Bytes })
	return large, err
}

// Remaining returns those of some containers that have not ended.
func (r Runtime) Remaining(ctx context.Context, known []Container) (left []Container, err error) {
	err = r.ask(ctx, func(_ context.Context, _ api.RuntimeServiceClient, all []*api.Container) error {
		left = slices.DeleteFunc(slices.Clone(known), func(k Container) bool {
			return !slices.ContainsFunc(all, func(c *api.Container) bool { return c.GetId() == k.ID })
		})
		return nil
	})
	return left, err
}
