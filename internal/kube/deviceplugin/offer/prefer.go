package offer

import (
	"cmp"
	"slices"

	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/pkg/discover"
)

// Each kind of nearness outweighs all of the next.
const (
	perNVLink    = 1000
	sameNUMANode = 100
	perBridge    = 1
)

func nearness(a, b *discover.GPU) (score int) {
	for _, far := range a.NVLinks {
		if far == b.BusID {
			score += perNVLink
		}
	}
	if a.NUMANode != nil && b.NUMANode != nil && *a.NUMANode == *b.NUMANode {
		score += sameNUMANode
	}
	for i := 0; i < min(len(a.Bridges), len(b.Bridges)) && a.Bridges[i] == b.Bridges[i]; i++ {
		score += perBridge
	}
	return score
}

// stock is what the kubelet has left of one card.
type stock struct {
	*card
	free []string
	// near has its nearness to each of the others.
	near []int
}

// choice is how many to take from each stock.
type choice struct {
	taken []int
	// crowding adds up how much of its card each device finds in use. within is
	// the nearness among the cards that are taken, and broken that to the rest.
	crowding       float64
	within, broken int
}

// Prefer chooses size of the available devices, with all of those that are required. It spreads over the
// cards first, then keeps a pod's cards close together, and then leaves close ones together for later pods.
func (o *Offer) Prefer(resource string, available, required []string, size int) []string {
	stocks, given := o.takeStock(resource, available, required)
	var best *choice
	for first := range stocks {
		c := choose(stocks, given, first, size-len(required))
		if best == nil || cmp.Or(cmp.Compare(c.crowding, best.crowding), best.within-c.within, c.broken-best.broken) < 0 {
			best = c
		}
	}
	chosen := slices.Clone(required)
	for i, s := range stocks {
		chosen = append(chosen, s.free[:best.taken[i]]...)
	}
	return chosen
}

// takeStock leaves out the devices that are listed only for their last pod's sake. given counts the required ones of each stock.
func (o *Offer) takeStock(resource string, available, required []string) (stocks []*stock, given []int) {
	index := map[string]int{}
	for i, c := range o.cardsOf(resource) {
		stocks, index[c.uuid] = append(stocks, &stock{card: c, free: make([]string, 0, c.replicas)}), i
	}
	given = make([]int, len(stocks))
	isRequired := map[string]bool{}
	for _, id := range required {
		isRequired[id] = true
	}
	for _, id := range available {
		device := kubelet.Device{Resource: resource, ID: id}
		uuid, _ := kubelet.SplitID(id)
		if i, known := index[uuid]; known && isRequired[id] {
			given[i]++
		} else if known && (!o.node.Returning[device] || o.offers(device)) {
			stocks[i].free = append(stocks[i].free, id)
		}
	}
	for _, s := range stocks {
		for _, other := range stocks {
			s.near = append(s.near, nearness(s.gpu, other.gpu))
		}
	}
	return stocks, given
}

// choose begins with one stock, and then adds the best next device each time.
func choose(stocks []*stock, given []int, first, count int) *choice {
	c := &choice{taken: make([]int, len(stocks))}
	// pull has each stock's nearness to those that are taken.
	pull := make([]int, len(stocks))
	has := func(i int) int { return given[i] + c.taken[i] }
	join := func(i int) {
		c.within += pull[i]
		for j, score := range stocks[i].near {
			pull[j] += score
		}
	}
	// A second share of one card gives a pod nothing more, so it counts for more than any other pod's.
	crowding := func(i int) float64 {
		return float64(has(i)) + 1 - float64(len(stocks[i].free))/float64(stocks[i].replicas)
	}
	for i := range stocks {
		if given[i] > 0 {
			join(i)
		}
	}
	for step := range max(count, 0) {
		next := -1
		for i, s := range stocks {
			if c.taken[i] < len(s.free) && (next < 0 || cmp.Or(cmp.Compare(crowding(i), crowding(next)), pull[next]-pull[i]) < 0) {
				next = i
			}
		}
		if step == 0 && len(stocks[first].free) > 0 {
			next = first
		} else if next < 0 {
			break
		}
		if c.crowding += crowding(next); has(next) == 0 {
			join(next)
		}
		c.taken[next]++
	}
	for i, s := range stocks {
		if has(i) == 0 && len(s.free) > 0 {
			c.broken += pull[i]
		}
	}
	return c
}
