package offer

import (
	"fmt"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

// checkSettings finds those that do not do on this node what they say. None of that keeps a card from being offered.
func (o *Offer) checkSettings() {
	if o.node.Obstacle != nil || len(o.node.Unvetted) > 0 {
		return
	}
	o.checkRules("--gpu-replicas", o.settings.Replicas)
	o.checkRules("--gpu-replica-memory", o.settings.ReplicaMemory)
	if !o.node.CanLimitMemory && slices.ContainsFunc(o.cards, func(c *card) bool { return c.limit > 0 }) {
		o.Faults = append(o.Faults, &problem.Error{
			Cause: "shares have no memory limit, as this node cannot enforce one",
			Fix:   fmt.Sprintf("use driver %d or later with NVML on, or drop --gpu-replica-memory", cdi.FirstLimitingDriver),
		})
	}
	sizes := map[string]bool{}
	for _, c := range o.cardsOf(kubelet.GPUResource) {
		if c.mig == nil {
			sizes["whole"] = true
		} else {
			sizes[c.mig.Profile] = true
		}
	}
	if len(sizes) > 1 {
		o.note("a pod that requests "+kubelet.GPUResource+" gets a device of any size, as they are not all MIG devices of one profile",
			"make them so, or set --mig-strategy=mixed")
	}
}

func (o *Offer) checkRules(setting string, rules []Rule) {
	var cards []string
	for _, gpu := range o.node.GPUs {
		cards = append(cards, fmt.Sprintf("%d is %s (%s)", gpu.Index, gpu.UUID, gpu.Model))
	}
	for _, rule := range rules {
		if !rule.isFor(o.settings.NodeName) || rule.Card == "" || slices.ContainsFunc(o.node.GPUs, func(gpu discover.GPU) bool { return rule.matches(&gpu) }) {
			continue
		}
		cause := fmt.Sprintf("the card %.100q matches no GPU of the node %q, where %s", rule.Card, o.settings.NodeName, strings.Join(cards, ", "))
		if rule.selects() == byModel && rule.Node == "" {
			// A cluster has other nodes, with other models.
			o.note(cause, "correct it in "+setting+", unless it is meant for other nodes")
		} else {
			o.Faults = append(o.Faults, &problem.Error{Cause: cause, Fix: "correct it in " + setting + ", or write node/NODE/ before a card of another node"})
		}
	}
}
