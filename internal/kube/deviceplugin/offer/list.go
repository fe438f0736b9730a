package offer

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"nri-nvidia-driver/internal/kube/kubelet"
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

// Devices spells a listing out.
func (l Listing) Devices() (devices []*api.Device) {
	single := map[string]int{}
	for i, group := range l {
		if group.Replicas == 1 {
			single[group.ID] = i
		}
	}
	for i, group := range l {
		health := api.Unhealthy
		if group.Healthy {
			health = api.Healthy
		}
		var topology *api.TopologyInfo
		if group.NUMANode >= 0 {
			topology = &api.TopologyInfo{Nodes: []*api.NUMANode{{ID: int64(group.NUMANode)}}}
		}
		for replica := range group.Replicas {
			id := group.ID
			if group.Replicas > 1 {
				id = kubelet.ShareID(id, replica)
			}
			if last, overridden := single[id]; !overridden || last == i {
				devices = append(devices, &api.Device{ID: id, Health: health, Topology: topology})
			}
		}
	}
	return devices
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
