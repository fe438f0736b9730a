// Package holders tells which containers have which GPUs, whoever allotted them.
//
// NRI shows the device nodes of every container. The kubelet's checkpoint adds those that it
// cannot: all while NRI is off, and any whose GPUs NVIDIA's runtime adds later.
package holders

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

const timeout = 1500 * time.Millisecond

// Holding is one container's devices.
type Holding struct {
	status.Holder
	Places []inject.Place
	// Ended is set for a moment after its pod has stopped, which a GPU's fault may have caused.
	Ended bool
}

type Finder struct {
	// FromNRI returns none while NRI is not connected.
	FromNRI func() []Holding
	Kubelet interface {
		Holdings() ([]kubelet.Holding, error)
	}
	Runtime interface {
		Pods(context.Context) (map[string]cri.Pod, error)
	}
}

// Find also returns what it has found when there is an error.
func (f *Finder) Find(ctx context.Context, module *discover.Module) ([]Holding, error) {
	found := f.FromNRI()
	allotted, err := f.Kubelet.Holdings()
	allotted = slices.DeleteFunc(allotted, func(held kubelet.Holding) bool {
		return slices.ContainsFunc(found, func(h Holding) bool { return h.PodUID == held.PodUID && h.Container == held.Container })
	})
	if len(allotted) == 0 {
		return found, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	pods, err := f.Runtime.Pods(ctx)
	if err != nil {
		return found, problem.Extend(err, "so some containers may not be listed")
	}
	for _, held := range allotted {
		pod, known := pods[held.PodUID]
		// Only our device plugin has the kubelet forget a pod that has ended.
		if place, exists := placeOf(held.Target, module); known && exists && (pod.Ready || held.Ours) {
			names := status.Names{Namespace: pod.Namespace, Pod: pod.Name, Container: held.Container}
			holder := status.Holder{Names: names, PodUID: held.PodUID, ID: pod.Running[held.Container]}
			found = append(found, Holding{holder, []inject.Place{place}, !pod.Ready})
		}
	}
	return found, nil
}

func placeOf(target kubelet.Target, module *discover.Module) (inject.Place, bool) {
	is := func(uuid string) bool { return uuid != "" && strings.EqualFold(uuid, target.UUID) }
	for _, gpu := range module.GPUs {
		if is(gpu.UUID) || (target.Node != "" && target.Node == gpu.Node.Path) {
			return inject.Place{BusID: gpu.BusID}, true
		}
		for _, mig := range gpu.MIG {
			if is(mig.UUID) {
				return inject.MIGPlace(gpu.BusID, mig.GPUInstance, mig.ComputeInstance), true
			}
		}
	}
	return inject.Place{}, false
}

// Of returns the containers that have a device now, each once and in order.
func Of(found []Holding, place inject.Place) []status.Holder {
	holders := []status.Holder{}
	for _, holding := range found {
		if !holding.Ended && slices.Contains(holding.Places, place) {
			holders = append(holders, holding.Holder)
		}
	}
	slices.SortFunc(holders, func(a, b status.Holder) int { return cmp.Or(a.Compare(b.Names), cmp.Compare(a.PodUID, b.PodUID)) })
	return slices.Compact(holders)
}
