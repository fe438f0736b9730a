package offer

import (
	"fmt"
	"path"
	"slices"
	"strings"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/cdi"
)

// Allocate returns what a container gets for some devices. The kubelet replays that at each of its starts, also after a reboot.
// So it is only CDI names. The runtime knows one only while its device can run CUDA, and the container waits until then.
func (o *Offer) Allocate(resource string, ids []string) (*api.ContainerAllocateResponse, error) {
	response := &api.ContainerAllocateResponse{Annotations: map[string]string{}}
	var names []string
	checked := map[kubelet.Target]bool{}
	for _, id := range ids {
		target := kubelet.Device{Resource: resource, ID: id}.Target()
		if target.Replica = 0; checked[target] {
			continue
		}
		checked[target] = true
		c := o.find(target.UUID)
		if err := o.refusal(c, resource, target.Share); err != nil {
			return nil, fmt.Errorf("nri-nvidia-driver cannot hand out %.100q: %w", id, err)
		}
		names = append(names, cdi.KindAllotted+"="+cdi.AllottedName(c.uuid, c.limit))
		if c.mig != nil {
			response.Annotations[kubelet.PlaceAnnotation+c.uuid] = kubelet.Place(c.gpu.UUID, c.mig.GPUInstance)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(slices.Clone(names)) {
		response.CdiDevices = append(response.CdiDevices, &api.CDIDevice{Name: name})
	}
	// A kubelet before 1.29 drops the field above in silence, and containerd does not show it to NRI. The runtime takes each name once.
	response.Annotations[cdi.AllottedAnnotation+path.Base(resource)] = strings.Join(names, ",")
	return response, nil
}

// refusal goes by the form of the ID that the kubelet has chosen, as that may be from the list of a daemon with other settings.
func (o *Offer) refusal(c *card, resource string, share bool) error {
	const fix = "create the pod again, and it waits for a GPU that is free and works"
	switch {
	case c == nil && o.node.Obstacle != nil:
		return o.node.Obstacle
	case c == nil:
		return &problem.Error{Cause: "it is gone from this node", Fix: fix}
	case c.unservable != nil:
		return c.unservable
	case o.isTaken(c, resource, share):
		return &problem.Error{Cause: "another pod holds it", Fix: fix}
	}
	return nil
}
