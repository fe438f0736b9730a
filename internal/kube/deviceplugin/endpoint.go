package deviceplugin

import (
	"context"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"nri-nvidia-driver/internal/kube/deviceplugin/offer"
	"nri-nvidia-driver/internal/problem"
)

var (
	options      = &api.DevicePluginOptions{GetPreferredAllocationAvailable: true}
	errWithdrawn = &problem.Error{Cause: "nri-nvidia-driver no longer hands out this node's GPUs", Fix: "create the pod again"}
)

// endpoint answers the kubelet for one resource, on one connection.
type endpoint struct {
	api.UnimplementedDevicePluginServer
	plugin   *Plugin
	resource string
	server   *grpc.Server
	conn     atomic.Pointer[net.UnixConn]
	ended    atomic.Bool

	// unsent has the listing that the kubelet is yet to get.
	unsent chan offer.Listing
	listed offer.Listing
	// inherited are the connections of earlier daemons.
	inherited []*os.File
}

func newEndpoint(p *Plugin, resource string, listener net.Listener, listing offer.Listing) *endpoint {
	e := &endpoint{plugin: p, resource: resource, server: grpc.NewServer(), unsent: make(chan offer.Listing, 1)}
	e.list(listing, true)
	api.RegisterDevicePluginServer(e.server, e)
	go e.server.Serve(keeping{listener, e}) //nolint:errcheck // it ends with the listener, and the connection lives on
	return e
}

// keeping gives an endpoint its connection, for a handover.
type keeping struct {
	net.Listener
	*endpoint
}

func (k keeping) Accept() (net.Conn, error) {
	conn, err := k.Listener.Accept()
	if err != nil {
		return nil, err
	}
	k.conn.Store(conn.(*net.UnixConn))
	return watched{conn, k.endpoint}, nil
}

// watched ends its endpoint, also if the kubelet hangs up before it has asked for a list.
type watched struct {
	net.Conn
	endpoint *endpoint
}

func (w watched) Close() error {
	w.endpoint.end()
	return w.Conn.Close()
}

func (e *endpoint) end() {
	e.ended.Store(true)
	e.plugin.poke()
}

// list sends only what has changed, unless told, as the kubelet writes its checkpoint for each.
func (e *endpoint) list(listing offer.Listing, always bool) {
	if always || !slices.Equal(listing, e.listed) {
		select {
		case <-e.unsent:
		default:
		}
		e.listed = listing
		e.unsent <- listing
	}
}

func (e *endpoint) closeIfEnded() (ended bool) {
	if ended = e.ended.Load(); ended {
		e.close()
	}
	return ended
}

// close says nothing on the connection, so that the kubelet notices nothing if a successor holds it.
func (e *endpoint) close() {
	// A kubelet from 1.37 on would turn to these next, and wait for ever.
	for _, conn := range e.inherited {
		conn.Close()
	}
	if conn := e.conn.Load(); conn != nil {
		conn.Close()
	}
	e.server.Stop()
}

// tidy follows a call that has, with many replicas, left megabytes behind. It takes a few milliseconds, and such calls are rare.
func tidy() { go debug.FreeOSMemory() }

func (e *endpoint) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return options, nil
}

func (e *endpoint) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	defer e.end()
	for {
		select {
		case <-stream.Context().Done():
			return nil
		case listing := <-e.unsent:
			if err := stream.Send(listing.Response()); err != nil {
				return err
			}
			tidy()
		}
	}
}

func (e *endpoint) GetPreferredAllocation(_ context.Context, request *api.PreferredAllocationRequest) (*api.PreferredAllocationResponse, error) {
	current, response := e.plugin.offer.Load(), &api.PreferredAllocationResponse{}
	if current == nil {
		return nil, errWithdrawn
	}
	for _, container := range request.GetContainerRequests() {
		response.ContainerResponses = append(response.ContainerResponses, &api.ContainerPreferredAllocationResponse{
			DeviceIDs: current.Prefer(e.resource, container.GetAvailableDeviceIDs(), container.GetMustIncludeDeviceIDs(), int(container.GetAllocationSize())),
		})
	}
	return response, nil
}

// Allocate looks at the checkpoint once more. The kubelet has written the last allocation there, which another plugin may have made.
func (e *endpoint) Allocate(_ context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	defer tidy()
	current, response := e.plugin.offer.Load(), &api.AllocateResponse{}
	if current == nil {
		return nil, errWithdrawn
	}
	if holdings, err := e.plugin.Kubelet.Holdings(); err == nil {
		current = current.With(holdings)
	}
	for _, container := range request.GetContainerRequests() {
		allocation, err := current.Allocate(e.resource, container.GetDevicesIds())
		if err != nil {
			e.plugin.Log.Warn(err)
			e.plugin.refused.Store(true)
			e.plugin.poke()
			return nil, err
		}
		e.plugin.Log.WithField("resource", e.resource).Infof("allotted %.500s", strings.Join(container.GetDevicesIds(), ", "))
		response.ContainerResponses = append(response.ContainerResponses, allocation)
	}
	return response, nil
}
