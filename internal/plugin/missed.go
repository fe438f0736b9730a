package plugin

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/pkg/inject"
)

// Missed is a container that lacks the driver it is entitled to.
type Missed struct {
	ID, Namespace, Pod, Container string
}

// Remedy says what to do. We restart nothing: the container may hold work.
func (m Missed) Remedy() string {
	return fmt.Sprintf("recreate the pod: kubectl delete pod --namespace %q %q", m.Namespace, m.Pod)
}

// FindMissed picks the containers that would be served or refused if they were
// created now. One that was served has our mount, and is passed over.
func FindMissed(policy inject.Policy, snapshot inject.Snapshot, pods []*api.PodSandbox, containers []*api.Container) []Missed {
	podByID := make(map[string]*api.PodSandbox, len(pods))
	for _, pod := range pods {
		podByID[pod.GetId()] = pod
	}
	var missed []Missed
	for _, container := range containers {
		if container.GetState() == api.ContainerState_CONTAINER_STOPPED {
			continue
		}
		pod := podByID[container.GetPodSandboxId()]
		if decision := inject.Decide(policy, snapshot, pod, container); decision.Adjustment != nil || decision.Err != nil {
			missed = append(missed, Missed{container.GetId(), pod.GetNamespace(), pod.GetName(), container.GetName()})
		}
	}
	return missed
}

// Survey registers as a plugin that changes nothing, just long enough to be
// told of the runtime's pods and containers.
func Survey(ctx context.Context, conn net.Conn) ([]*api.PodSandbox, []*api.Container, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	told := make(surveyor, 1)
	ended := make(chan error, 1)
	go func() { ended <- session(ctx, conn, name+"-doctor", told) }()
	select {
	case listing := <-told:
		return listing.GetPods(), listing.GetContainers(), nil
	case err := <-ended:
		return nil, nil, errors.Join(errors.New("the runtime did not list its containers"), err)
	}
}

type surveyor chan *api.SynchronizeRequest

func (s surveyor) Synchronize(_ context.Context, pods []*api.PodSandbox, containers []*api.Container) ([]*api.ContainerUpdate, error) {
	s <- &api.SynchronizeRequest{Pods: pods, Containers: containers}
	return nil, nil
}

// RemovePodSandbox is here because a plugin must subscribe to some event.
func (surveyor) RemovePodSandbox(context.Context, *api.PodSandbox) error { return nil }
