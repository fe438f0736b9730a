package plugin

import (
	"context"
	"errors"
	"net"

	"github.com/containerd/nri/pkg/api"
)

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
