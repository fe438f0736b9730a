package nri

// Another allocator does not know of the GPUs that our device plugin has handed out, unless it uses the same IDs.
// We stop offering once it comes, but our pods run on. So whichever container comes second waits for the other.

import (
	"fmt"
	"slices"

	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/inject"
)

// Kubelet tells how each pod came by its GPUs.
type Kubelet interface {
	Holdings() ([]kubelet.Holding, error)
	Claimants() map[string]bool
}

// hold records a new container's GPUs, unless one of them is in use through another allocator.
func (p *Plugin) hold(c missed.Container, decision inject.Decision) error {
	if decision.Err != nil || len(decision.Holds) == 0 {
		return nil
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	comer := holderOf(c, decision)
	for _, other := range p.holders {
		if !comer.allotted || !other.allotted || other.Ended || comer.ours == other.ours || comer.PodUID == other.PodUID {
			continue
		}
		shared := slices.IndexFunc(comer.Places, func(place inject.Place) bool { return slices.Contains(other.Places, place) })
		if shared >= 0 && p.isTwice(comer, other) {
			return fmt.Errorf("nri-nvidia-driver cannot serve this GPU container: %w", &problem.Error{
				Cause: comer.Places[shared].String() + " is in use by a pod that has it from another allocator",
				Fix:   "it starts once that pod has ended; drain a node before it changes to HAMi, GKE's plugin or DRA",
			})
		}
	}
	comer.ran = p.holders[slotOf(c)].ran
	p.holders[slotOf(c)] = comer
	return nil
}

// isTwice is false if the container that is not ours was given its GPU by no allocator, as a monitor is, or if both are
// replicas. It reads the kubelet's checkpoints, which is rare enough for a callback.
func (p *Plugin) isTwice(ours, theirs holder) bool {
	if theirs.ours {
		ours, theirs = theirs, ours
	}
	holdings, _ := p.Kubelet.Holdings()
	holds := func(h holder, counts func(kubelet.Holding) bool) bool {
		return slices.ContainsFunc(holdings, func(held kubelet.Holding) bool { return held.PodUID == h.PodUID && counts(held) })
	}
	isWhole, isShare := func(held kubelet.Holding) bool { return !held.Share }, func(held kubelet.Holding) bool { return held.Share }
	return p.Kubelet.Claimants()[theirs.PodUID] || holds(theirs, isWhole) || (holds(theirs, isShare) && holds(ours, isWhole))
}
