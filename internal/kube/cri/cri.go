// Package cri asks the runtime for what NRI cannot do or does not tell. It kills
// containers, and reads their status and its own. Nothing here runs while a container waits.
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
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	api "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
)

const (
	timeout = 20 * time.Second
	// maxMessage is the kubelet's own limit.
	maxMessage = 16 << 20
	maxParsed  = 1 << 20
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
	ID, PodUID string
	Running    bool
	status.Large
}

func describe(c *api.Container) Container {
	labels := c.GetLabels()
	names := status.Names{Namespace: labels["io.kubernetes.pod.namespace"], Pod: labels["io.kubernetes.pod.name"], Container: c.GetMetadata().GetName()}
	return Container{ID: c.GetId(), PodUID: labels["io.kubernetes.pod.uid"], Running: c.GetState() == api.ContainerState_CONTAINER_RUNNING, Large: status.Large{Names: names}}
}

type question func(ctx context.Context, client api.RuntimeServiceClient, all []*api.Container) error

// ask calls question on the runtime that has the container id. If id is empty, that is the kubelet's: of several,
// the one with the newest live container, as another may have some left over. If none has any, it returns nil.
func (r Runtime) ask(ctx context.Context, id string, question question) error {
	return r.askOr(ctx, id, question, func(context.Context, api.RuntimeServiceClient, []*api.Container) error { return nil })
}

// askOr is ask, but falls back to calling otherwise on the first runtime that answered.
func (r Runtime) askOr(ctx context.Context, id string, question, otherwise question) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sockets, failure := usualSockets, error(nil)
	if r.Socket != "" {
		sockets = []string{r.Socket}
	}
	var answered, chosen api.RuntimeServiceClient
	var found []*api.Container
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
		listing, err := client.ListContainers(ctx, &api.ListContainersRequest{Filter: &api.ContainerFilter{Id: id}})
		all := slices.DeleteFunc(listing.GetContainers(), func(c *api.Container) bool {
			return id == "" && c.GetState() == api.ContainerState_CONTAINER_EXITED
		})
		if len(all) > 0 && (found == nil || newest(all) > newest(found)) {
			chosen, found = client, all
		}
		if found != nil && id != "" {
			break
		}
		if failure = cmp.Or(failure, err); err == nil && answered == nil {
			answered = client
		}
	}
	// One that was too slow may have been the kubelet's.
	if chosen != nil && ctx.Err() == nil {
		return question(ctx, chosen, found)
	}
	if answered != nil && ctx.Err() == nil {
		return otherwise(ctx, answered, nil)
	}
	return problem.Wrap(fmt.Errorf("cannot reach the runtime through CRI: %w", cmp.Or(ctx.Err(), failure)),
		"give --cri-socket the socket that the kubelet uses")
}

func newest(containers []*api.Container) (created int64) {
	for _, c := range containers {
		created = max(created, c.GetCreatedAt())
	}
	return created
}

// Several reports whether the node may have more than one runtime.
func (r Runtime) Several() bool { return len(r.sockets()) > 1 }

// KubeletsStartedLast tells by the sockets alone, for a node that has no container yet. A
// Kubernetes distribution that brings a runtime does not use the OS's own containerd.
func (r Runtime) KubeletsStartedLast() bool {
	var last *rootfs.Info
	for _, socket := range r.sockets() {
		if last == nil || socket.Changed().After(last.Changed()) {
			last = socket
		}
	}
	named, err := r.Host.Stat(cmp.Or(r.Socket, usualSockets[0]))
	isNamed := err == nil && last != nil && named.ID() == last.ID()
	return last != nil && isNamed == (r.Socket != "")
}

func (r Runtime) sockets() map[rootfs.FileID]*rootfs.Info {
	found := map[rootfs.FileID]*rootfs.Info{}
	for _, socket := range append([]string{r.Socket}, usualSockets...) {
		if info, err := r.Host.Stat(socket); err == nil {
			found[info.ID()] = info
		}
	}
	return found
}

// Live returns the containers of the kubelet's runtime.
func (r Runtime) Live(ctx context.Context) (live []Container, err error) {
	err = r.ask(ctx, "", func(_ context.Context, _ api.RuntimeServiceClient, all []*api.Container) error {
		for _, c := range all {
			live = append(live, describe(c))
		}
		return nil
	})
	return live, err
}

// ErrNotRunning means that a container has ended, or has not begun.
var ErrNotRunning = errors.New("CRI does not list it as running; if it is, correct --cri-socket")

// Kill ends a running container if approve, which is called just before, has no error.
// With any grace it could exit with 0, and its Job would count as done.
func (r Runtime) Kill(ctx context.Context, id string, approve func() error) error {
	result := ErrNotRunning
	err := r.ask(ctx, id, func(ctx context.Context, client api.RuntimeServiceClient, found []*api.Container) error {
		if found[0].GetState() != api.ContainerState_CONTAINER_RUNNING {
			return nil
		}
		if result = approve(); result == nil {
			_, result = client.StopContainer(ctx, &api.StopContainerRequest{ContainerId: id})
		}
		return nil
	})
	return cmp.Or(err, result)
}

// Lives is false once the runtime says that a container has ended.
func (r Runtime) Lives(ctx context.Context, id string) (lives bool, err error) {
	// One that no runtime knows may be that of a runtime which we have not found.
	lives = true
	err = r.ask(ctx, id, func(_ context.Context, _ api.RuntimeServiceClient, found []*api.Container) error {
		lives = found[0].GetState() != api.ContainerState_CONTAINER_EXITED
		return nil
	})
	return lives, err
}

func verbose(id string) *api.ContainerStatusRequest {
	return &api.ContainerStatusRequest{ContainerId: id, Verbose: true}
}

// PodSets reports whether a container has a variable from the kubelet, and not just from its image.
func (r Runtime) PodSets(ctx context.Context, id, variable string) (sets bool, err error) {
	err = r.ask(ctx, id, func(ctx context.Context, client api.RuntimeServiceClient, _ []*api.Container) error {
		response, err := client.ContainerStatus(ctx, verbose(id), grpc.MaxCallRecvMsgSize(maxParsed))
		if err != nil {
			return err
		}
		// containerd keeps the kubelet's request there.
		var info struct {
			Config struct{ Envs []struct{ Key string } }
		}
		err = json.Unmarshal([]byte(response.GetInfo()["info"]), &info)
		sets = slices.Contains(info.Config.Envs, struct{ Key string }{variable})
		return err
	})
	return sets, err
}

// lengthCodec takes only the length of an answer. To decode one of megabytes would take four copies of it.
type lengthCodec struct {
	encoding.CodecV2
	bytes int
}

func (s *lengthCodec) Unmarshal(answer mem.BufferSlice, _ any) error {
	s.bytes = answer.Len()
	return nil
}

// Larger returns the containers whose spec has more than about so many bytes, the largest first.
func (r Runtime) Larger(ctx context.Context, bytes int) (large []Container, err error) {
	err = r.ask(ctx, "", func(ctx context.Context, client api.RuntimeServiceClient, all []*api.Container) error {
		for _, c := range all {
			// One may have gone meanwhile, and what there was time for is worth having.
			weighed := &lengthCodec{CodecV2: encoding.GetCodecV2(proto.Name)}
			_, _ = client.ContainerStatus(ctx, verbose(c.GetId()), grpc.ForceCodecV2(weighed))
			// containerd's status has what a pod sets twice: as it was asked for, and in the spec.
			if size := weighed.bytes / 2; size > bytes {
				described := describe(c)
				described.Bytes = size
				large = append(large, described)
			}
		}
		return nil
	})
	slices.SortFunc(large, func(a, b Container) int { return cmp.Or(b.Bytes-a.Bytes, a.Compare(b.Names)) })
	return large, err
}
