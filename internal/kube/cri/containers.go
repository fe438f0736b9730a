// Package cri asks the runtime for what NRI cannot do or does not tell. It kills
// containers, and reads their status and its own. Nothing here runs while a container waits.
package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	api "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/internal/status"
)

const maxParsed = 1 << 20

type Container struct {
	ID, PodUID string
	Running    bool
	status.Large
}

func describe(c *api.Container) Container {
	labels := c.GetLabels()
	names := status.Names{Namespace: labels["io.kubernetes.pod.namespace"], Pod: labels["io.kubernetes.pod.name"], Container: c.GetMetadata().GetName()}
	running := c.GetState() == api.ContainerState_CONTAINER_RUNNING
	return Container{ID: c.GetId(), PodUID: labels["io.kubernetes.pod.uid"], Running: running, Large: status.Large{Names: names}}
}

// Live returns the containers of the kubelet's runtime.
func (r Runtime) Live(ctx context.Context) (live []Container, err error) {
	s, err := r.open(ctx, "")
	defer s.close()
	for _, c := range s.containers {
		live = append(live, describe(c))
	}
	return live, err
}

type Pod struct {
	Namespace, Name string
	// Ready is false once it has stopped.
	Ready bool
	// Running has the IDs of its containers that run, by name.
	Running map[string]string
}

// Pods returns those of the kubelet's runtime, by UID.
func (r Runtime) Pods(ctx context.Context) (map[string]Pod, error) {
	s, err := r.open(ctx, "")
	defer s.close()
	if err != nil {
		return nil, err
	}
	listed, err := s.client.ListPodSandbox(s.ctx, &api.ListPodSandboxRequest{})
	pods := map[string]Pod{}
	for _, sandbox := range listed.GetItems() {
		meta := sandbox.GetMetadata()
		ready := pods[meta.GetUid()].Ready || sandbox.GetState() == api.PodSandboxState_SANDBOX_READY
		pods[meta.GetUid()] = Pod{meta.GetNamespace(), meta.GetName(), ready, map[string]string{}}
	}
	for _, c := range s.containers {
		if live := describe(c); live.Running && pods[live.PodUID].Running != nil {
			pods[live.PodUID].Running[live.Container] = live.ID
		}
	}
	return pods, err
}

// ErrNotRunning means that a container has ended, or has not begun.
var ErrNotRunning = errors.New("CRI does not list it as running; if it is, correct --cri-socket")

// Kill ends a running container if approve, which is called just before, has no error. With any grace it
// could exit with 0, and its Job would count as done. This can go once containerd heeds NRI's evictions.
func (r Runtime) Kill(ctx context.Context, id string, approve func() error) error {
	s, err := r.open(ctx, id)
	defer s.close()
	if len(s.containers) == 0 || !describe(s.containers[0]).Running {
		return cmp.Or(err, ErrNotRunning)
	}
	if err = approve(); err == nil {
		_, err = s.client.StopContainer(s.ctx, &api.StopContainerRequest{ContainerId: id})
	}
	return err
}

// HasEnded is false of a container that no runtime knows, as that may be one which we have not found.
func (r Runtime) HasEnded(ctx context.Context, id string) bool {
	s, _ := r.open(ctx, id)
	defer s.close()
	return len(s.containers) > 0 && s.containers[0].GetState() == api.ContainerState_CONTAINER_EXITED
}

// Find returns the zero Container if no runtime tells of it.
func (r Runtime) Find(ctx context.Context, id string) Container {
	s, _ := r.open(ctx, id)
	defer s.close()
	if id == "" || len(s.containers) == 0 {
		return Container{}
	}
	return describe(s.containers[0])
}

// PodSets reports whether a container has a variable from the kubelet, and not just from its image.
func (r Runtime) PodSets(ctx context.Context, id, variable string) (bool, error) {
	s, err := r.open(ctx, id)
	defer s.close()
	if len(s.containers) == 0 {
		return false, err
	}
	response, err := s.client.ContainerStatus(s.ctx, &api.ContainerStatusRequest{ContainerId: id, Verbose: true}, grpc.MaxCallRecvMsgSize(maxParsed))
	// containerd keeps the kubelet's request there.
	var info struct {
		Config struct{ Envs []struct{ Key string } }
	}
	err = cmp.Or(err, json.Unmarshal([]byte(response.GetInfo()["info"]), &info))
	return slices.Contains(info.Config.Envs, struct{ Key string }{variable}), err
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
	s, err := r.open(ctx, "")
	defer s.close()
	for _, c := range s.containers {
		// One may have gone meanwhile, and what there was time for is worth having.
		codec, described := &lengthCodec{CodecV2: encoding.GetCodecV2(proto.Name)}, describe(c)
		_, _ = s.client.ContainerStatus(s.ctx, &api.ContainerStatusRequest{ContainerId: c.GetId(), Verbose: true}, grpc.ForceCodecV2(codec))
		// containerd's status has what a pod sets twice: as it was asked for, and in the spec.
		if described.Bytes = codec.bytes / 2; described.Bytes > bytes {
			large = append(large, described)
		}
	}
	slices.SortFunc(large, func(a, b Container) int { return cmp.Or(b.Bytes-a.Bytes, a.Compare(b.Names)) })
	return large, err
}
