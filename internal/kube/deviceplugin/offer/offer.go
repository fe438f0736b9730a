// Package offer decides which devices the kubelet is offered, and what a pod gets for them. It does no I/O.
package offer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/discover"
)

// Strategy says under which resource MIG devices are offered.
type Strategy string

const (
	// Mixed has one for each profile, such as nvidia.com/mig-1g.5gb.
	Mixed Strategy = "mixed"
	// Single offers them as nvidia.com/gpu.
	Single Strategy = "single"
)

// Settings are the administrator's.
type Settings struct {
	// ReplicaMemory is in MiB.
	Replicas, ReplicaMemory []Rule
	MIG                     Strategy
	NodeName                string
}

// ReplicasOf returns how many pods may share a card, or each of its MIG devices.
func (s Settings) ReplicasOf(gpu *discover.GPU) int {
	return max(valueFor(s.Replicas, s.NodeName, gpu), 1)
}

// Node is all that an offer depends on at one moment.
type Node struct {
	GPUs []discover.GPU
	// Obstacle says why none of them can be served.
	Obstacle error
	// Unvetted are the bus IDs of those that NVML has yet to look at.
	Unvetted       []string
	CanLimitMemory bool
	Holdings       []kubelet.Holding
	// Returning has those of our holdings whose pods a new kubelet has yet to admit again.
	Returning map[kubelet.Device]bool
}

// Offer is immutable.
type Offer struct {
	// Faults are settings that cannot be followed, and Notes what else an administrator should know.
	Faults, Notes []error

	node     Node
	settings Settings
	cards    []*card
}

// card is a whole GPU or a MIG device.
type card struct {
	uuid, resource string
	gpu            *discover.GPU
	// mig is nil for a whole GPU.
	mig      *discover.MIGDevice
	replicas int
	limit    uint64
	// unservable says why it does not work, and taken is set while a pod holds it in a way that our IDs would not show.
	unservable error
	taken      bool
}

func (c *card) isHealthy() bool { return c.unservable == nil && !c.taken }

var errUnvetted = &problem.Error{Cause: "NVML has yet to look at it", Fix: "try again in a moment"}

// Make returns the offer for a node.
func Make(settings Settings, node Node) *Offer {
	o := &Offer{node: node, settings: settings}
	for i := range node.GPUs {
		o.addGPU(&node.GPUs[i])
	}
	o.fitLists()
	for _, c := range o.cards {
		if c.taken = o.isTaken(c, c.resource, c.replicas > 1); c.taken {
			o.note(c.uuid+" is not offered, as a pod has it from another device plugin or under other settings", `it comes back once that pod has ended, which "nri-nvidia-driver status" names`)
		}
	}
	o.checkSettings()
	return o
}

// With returns the offer for the same node with other holdings.
func (o *Offer) With(holdings []kubelet.Holding) *Offer {
	node := o.node
	node.Holdings = holdings
	return Make(o.settings, node)
}

func (o *Offer) note(cause, fix string) {
	if !slices.ContainsFunc(o.Notes, func(note error) bool { return problem.Of(note).Cause == cause }) {
		o.Notes = append(o.Notes, &problem.Error{Cause: cause, Fix: fix})
	}
}

func (o *Offer) addGPU(gpu *discover.GPU) {
	whole := card{uuid: gpu.UUID, resource: kubelet.GPUResource, gpu: gpu, unservable: cmp.Or(o.node.Obstacle, gpu.Err())}
	whole.replicas = o.settings.ReplicasOf(gpu)
	if whole.unservable == nil && slices.Contains(o.node.Unvetted, gpu.BusID) {
		whole.unservable = errUnvetted
	}
	unnamed := !gpu.MIGMode && gpu.UUID == ""
	for i, mig := range gpu.MIG {
		part := whole
		if part.uuid, part.mig = mig.UUID, &gpu.MIG[i]; o.settings.MIG != Single {
			part.resource = "nvidia.com/mig-" + strings.ReplaceAll(mig.Profile, "+", ".")
		}
		part.unservable = cmp.Or(whole.unservable, gpu.MIGErr(&mig))
		if mig.UUID == "" || mig.Profile == "" {
			unnamed = true
		} else {
			part.limit = o.limitOf(&part)
			o.cards = append(o.cards, &part)
		}
	}
	switch {
	case !gpu.MIGMode && !unnamed:
		whole.limit = o.limitOf(&whole)
		o.cards = append(o.cards, &whole)
	case whole.unservable != nil:
	case unnamed:
		o.note(fmt.Sprintf("GPU %d or a MIG device of it is not offered until NVML has named it", gpu.Index), "if this lasts, see that --nvml is not off, and that NVML works")
	case len(gpu.MIG) == 0:
		o.note(fmt.Sprintf("GPU %d is not offered, as it was last seen in MIG mode and has no MIG device", gpu.Index),
			"make some, or turn the mode off, which takes up to 10 minutes to be noticed")
	}
}

// limitOf leaves out a limit that the driver would refuse, and with it every container.
func (o *Offer) limitOf(c *card) uint64 {
	limit := valueFor(o.settings.ReplicaMemory, o.settings.NodeName, c.gpu)
	switch {
	case c.replicas == 1 || limit == 0:
		return 0
	case c.mig != nil:
		o.note(fmt.Sprintf("the shares of GPU %d's MIG devices have no memory limit, as the driver bounds none in MIG mode", c.gpu.Index),
			"choose smaller MIG devices and share none, or give --gpu-replica-memory only the other cards")
		return 0
	case c.gpu.MemoryMiB > 0 && limit >= c.gpu.MemoryMiB:
		o.note(fmt.Sprintf("the shares of GPU %d have no memory limit, as it has only %d MiB", c.gpu.Index, c.gpu.MemoryMiB),
			"give its model a lower --gpu-replica-memory")
		return 0
	}
	return uint64(limit)
}

// fitLists lowers the largest numbers of replicas where a list would be too long. The kubelet would drop all of it.
func (o *Offer) fitLists() {
	for _, resource := range o.Resources() {
		cards, room := o.cardsOf(resource), MaxIDs
		slices.SortStableFunc(cards, func(a, b *card) int { return a.replicas - b.replicas })
		lowered := 0
		for i, c := range cards {
			if fair := room / (len(cards) - i); c.replicas > fair {
				c.replicas, lowered = fair, fair
			}
			room -= c.replicas
		}
		if lowered > 0 {
			o.Faults = append(o.Faults, &problem.Error{
				Cause: fmt.Sprintf("the kubelet takes at most %d replicas of %s from one node, so no card has more than %d", MaxIDs, resource, lowered),
				Fix:   "lower --gpu-replicas",
			})
		}
	}
}

// isTaken reports whether a pod holds a card in a way that the kubelet would not count against an ID of the given form.
func (o *Offer) isTaken(c *card, resource string, share bool) bool {
	return slices.ContainsFunc(o.node.Holdings, func(held kubelet.Holding) bool { return o.clashes(held, c, resource, share) })
}

func (o *Offer) clashes(held kubelet.Holding, c *card, resource string, share bool) bool {
	switch {
	case held.Any, held.Node != "" && held.Node == c.gpu.Node.Path:
		return true
	case held.UUID == c.uuid:
		return held.Resource != resource || held.Share != share
	case c.mig != nil && held.UUID == c.gpu.UUID && held.UUID != "":
		return true
	case held.Place == "" || o.find(held.UUID) != nil:
		return false
	}
	// Its MIG device is gone, but its container still has the nodes, which lead to whatever has taken that place.
	if c.mig != nil {
		return held.Place == kubelet.Place(c.gpu.UUID, c.mig.GPUInstance)
	}
	return strings.HasPrefix(held.Place, c.uuid+"/")
}

func (o *Offer) find(uuid string) *card {
	if i := slices.IndexFunc(o.cards, func(c *card) bool { return c.uuid == uuid }); i >= 0 {
		return o.cards[i]
	}
	return nil
}

func (o *Offer) cardsOf(resource string) []*card {
	return slices.DeleteFunc(slices.Clone(o.cards), func(c *card) bool { return c.resource != resource })
}
