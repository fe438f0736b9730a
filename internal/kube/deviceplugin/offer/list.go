package offer

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"nri-nvidia-driver/internal/kube/kubelet"
)

const (
	// maxDeviceSize is that of one in a list, and MaxIDs keeps a list within the 4 MiB that the kubelet reads.
	maxDeviceSize = 68
	MaxIDs        = 60000
)

// Resources returns those to register. The kubelet restarts no container of a resource that has had no plugin for five minutes.
func (o *Offer) Resources() []string {
	names := map[string]bool{kubelet.GPUResource: true}
	for _, c := range o.cards {
		names[c.resource] = true
	}
	for _, held := range o.node.Holdings {
		if held.Ours || (held.UUID != "" && strings.HasPrefix(held.Resource, "nvidia.com/")) {
			names[held.Resource] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// Group is a run of a list's devices that differ only in their number.
type Group struct {
	// ID is that of the one device, or the UUID of its replicas.
	ID       string
	Replicas int
	Healthy  bool
	// NUMANode is -1 if there is none.
	NUMANode int
}

// Listing is a resource's list in brief. A group of one device overrides the same ID in a larger one.
type Listing []Group

// List returns what the kubelet is to be told of a resource.
func (o *Offer) List(resource string) (listing Listing) {
	for _, c := range o.cardsOf(resource) {
		listing = append(listing, Group{c.uuid, c.replicas, c.isHealthy(), *cmp.Or(c.gpu.NUMANode, new(-1))})
	}
	// A new kubelet rejects a pod for good unless its device is healthy. Once admitted, the pod waits for its CDI device instead.
	// If that pod was deleted while the node was down, the device counts as free for some seconds, and a pod that is placed on it is rejected.
	var returning []string
	for device := range o.node.Returning {
		if device.Resource == resource && !o.offers(device) {
			returning = append(returning, device.ID)
		}
	}
	slices.Sort(returning)
	for _, id := range returning {
		listing = append(listing, Group{id, 1, true, -1})
	}
	return listing
}

// offers reports whether a device is listed as healthy for its own sake.
func (o *Offer) offers(device kubelet.Device) bool {
	target := device.Target()
	c := o.find(target.UUID)
	return c != nil && c.resource == device.Resource && c.isHealthy() && target.Share == (c.replicas > 1) && target.Replica < c.replicas
}

// Response spells a listing out. It is encoded as it is made, as a long one would take thrice the memory in structs.
func (l Listing) Response() *api.ListAndWatchResponse {
	single, count := map[string]int{}, 0
	for i, group := range l {
		if count += group.Replicas; group.Replicas == 1 {
			single[group.ID] = i
		}
	}
	encoded := make([]byte, 0, count*maxDeviceSize)
	for i, group := range l {
		device := &api.Device{ID: group.ID, Health: api.Unhealthy}
		if group.Healthy {
			device.Health = api.Healthy
		}
		if group.NUMANode >= 0 {
			device.Topology = &api.TopologyInfo{Nodes: []*api.NUMANode{{ID: int64(group.NUMANode)}}}
		}
		// Messages that are put end to end decode as one.
		one := &api.ListAndWatchResponse{Devices: []*api.Device{device}}
		for replica := range group.Replicas {
			if group.Replicas > 1 {
				device.ID = kubelet.ShareID(group.ID, replica)
			}
			if last, overridden := single[device.ID]; !overridden || last == i {
				encoded, _ = proto.MarshalOptions{}.MarshalAppend(encoded, one)
			}
		}
	}
	response := &api.ListAndWatchResponse{}
	response.ProtoReflect().SetUnknown(encoded)
	return response
}

// Count returns how many of a resource's devices a new pod could get if they were free, and how many it could not.
func (o *Offer) Count(resource string) (healthy, unhealthy int) {
	for _, c := range o.cardsOf(resource) {
		if c.isHealthy() {
			healthy += c.replicas
		} else {
			unhealthy += c.replicas
		}
	}
	return healthy, unhealthy
}
