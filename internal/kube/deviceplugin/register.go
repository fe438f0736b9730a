package deviceplugin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"path"
	"sync"
	"time"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"nri-nvidia-driver/internal/kube/deviceplugin/offer"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/problem"
)

const (
	kubeletSocket = "kubelet.sock"
	// registerTimeout is longer than the kubelet takes to give up on our socket.
	registerTimeout = 15 * time.Second
)

var (
	errNoKubelet error = &problem.Error{
		Cause: "no GPU is offered, as no kubelet listens in " + kubelet.PluginDir,
		Fix:   "we wait for it; a pod must have that directory of the host's at the same path",
	}
	errDropped = &problem.Error{Cause: "the kubelet keeps hanging up on our device plugin", Fix: "read its log"}
)

// registrar is a connection to the kubelet.
type registrar struct {
	api.RegistrationClient
	close func()
}

func (p *Plugin) dialKubelet() (*registrar, error) {
	conn, err := net.Dial("unix", path.Join(p.Dir, kubeletSocket))
	if err != nil {
		return nil, errNoKubelet
	}
	client, err := kubelet.Client(conn)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &registrar{api.NewRegistrationClient(client), func() { client.Close(); conn.Close() }}, nil
}

// register returns once the kubelet has connected to a socket in its directory.
func (r *registrar) register(ctx context.Context, resource, socket string) error {
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	_, err := r.Register(ctx, &api.RegisterRequest{Version: api.Version, Endpoint: socket, ResourceName: resource, Options: options})
	if err != nil {
		return problem.Wrap(fmt.Errorf("the kubelet has not taken %s from us: %w", resource, err), "we try again; if this lasts, read its log")
	}
	return nil
}

// newSocketName is never the same, as a kubelet from 1.37 on refuses a name that it still has a connection from.
func newSocketName() string { return "nri-" + rand.Text()[:12] + ".sock" }

// register dials first. A kubelet that answers is past deleting the sockets in its directory.
func (p *Plugin) register(ctx context.Context, resources []string, current *offer.Offer) error {
	kubelet, err := p.dialKubelet()
	if err != nil {
		return err
	}
	defer kubelet.close()
	if !p.registrations.Allow() {
		return errDropped
	}
	var registering sync.WaitGroup
	opened, errs := make([]*endpoint, len(resources)), make([]error, len(resources))
	for i, resource := range resources {
		registering.Go(func() { opened[i], errs[i] = p.open(ctx, kubelet, resource, current.List(resource)) })
	}
	registering.Wait()
	for i, e := range opened {
		if e != nil {
			p.endpoints[resources[i]] = e
		}
	}
	return errors.Join(errs...)
}

// open has a socket only until the kubelet has connected, which it does once. So none is left behind, and nobody else can call.
func (p *Plugin) open(ctx context.Context, kubelet *registrar, resource string, listing offer.Listing) (*endpoint, error) {
	socket := newSocketName()
	listener, err := net.Listen("unix", path.Join(p.Dir, socket))
	if err != nil {
		return nil, problem.Wrap(fmt.Errorf("cannot make a socket for the kubelet: %w", err), "let the plugin write that directory")
	}
	defer listener.Close()
	e := newEndpoint(p, resource, listener, listing)
	if err := kubelet.register(ctx, resource, socket); err != nil {
		e.close()
		return nil, err
	}
	return e, nil
}
