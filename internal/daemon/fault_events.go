package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/holders"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

const holdersInterval = 2 * time.Second

// faultEvents writes an Event when a device fails or comes back.
type faultEvents struct {
	record   func(kube.Event)
	nodeName func() string
	holders  *holders.Finder
	// connected reports whether NRI has told of the containers.
	connected func() bool
	// modules has the latest that is still to be looked at. It needs a buffer of one.
	modules chan *discover.Module

	faults map[inject.Place]*fault
}

type fault struct {
	err  error
	told map[status.Holder]bool
	// complete is set once its holders were looked for with no error, and withNRI if NRI was among the sources.
	complete, withNRI bool
}

// follow never waits, and is for one goroutine.
func (f *faultEvents) follow(module *discover.Module) {
	select {
	case <-f.modules:
	default:
	}
	f.modules <- module
}

func (f *faultEvents) run(ctx context.Context) {
	f.faults = map[inject.Place]*fault{}
	var module *discover.Module
	for {
		var again <-chan time.Time
		if len(f.faults) > 0 {
			again = time.After(holdersInterval)
		}
		select {
		case module = <-f.modules:
		case <-again:
		case <-ctx.Done():
			return
		}
		if module == nil {
			continue
		}
		for _, gpu := range module.GPUs {
			f.tellNode(inject.Place{BusID: gpu.BusID}, gpu.Err())
			for _, mig := range gpu.MIG {
				f.tellNode(inject.MIGPlace(gpu.BusID, mig.GPUInstance, mig.ComputeInstance), gpu.MIGErr(&mig))
			}
		}
		for _, busID := range module.Lost {
			f.tellNode(inject.Place{BusID: busID}, discover.LostErr(busID))
		}
		for place, fault := range f.faults {
			f.tellHolders(ctx, module, place, fault)
		}
	}
}

func (f *faultEvents) tellNode(place inject.Place, err error) {
	switch known := f.faults[place] != nil; {
	case known && err == nil:
		delete(f.faults, place)
		f.record(kube.Event{Node: f.nodeName(), Normal: true, Reason: "GPURecovered", Topic: place.String(), Message: fmt.Sprint(place, " is served again")})
	case !known && err != nil:
		f.faults[place] = &fault{err: err, told: map[status.Holder]bool{}}
		f.record(kube.Event{Node: f.nodeName(), Reason: "GPUFailed", Topic: place.String(), Message: err.Error()})
	}
}

// tellHolders looks again once NRI has connected, as a fault from before our start is known first.
func (f *faultEvents) tellHolders(ctx context.Context, module *discover.Module, place inject.Place, fault *fault) {
	connected := f.connected()
	if fault.complete && (fault.withNRI || !connected) {
		return
	}
	found, err := f.holders.Find(ctx, module)
	fault.complete, fault.withNRI = err == nil, connected
	isOnIt := func(held inject.Place) bool {
		return held == place || (place.Instance == "" && held.BusID == place.BusID)
	}
	for _, h := range found {
		if h.ID = ""; slices.ContainsFunc(h.Places, isOnIt) && !fault.told[h.Holder] {
			fault.told[h.Holder] = true
			f.record(kube.Event{
				Pod: kube.Pod{Namespace: h.Namespace, Name: h.Pod, UID: h.PodUID}, Container: h.Container,
				Reason: "GPUFailed", Topic: place.String(), Message: "A GPU of this container has failed: " + fault.err.Error(),
			})
		}
	}
}
