package plan

import (
	"cmp"
	"fmt"
	"slices"

	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/pkg/discover"
)

// syncNodes makes the nodes that the host lacks. It removes those of ours that are
// no longer wanted, as their numbers may go to another driver.
func (p *pass) syncNodes() {
	if p.seen.StateErr != nil {
		return
	}
	module, wanted := p.seen.Module, map[string]bool{}
	if module != nil {
		for _, node := range module.Nodes() {
			wanted[node.Path], wanted[publish.CharLink(node)] = true, true
		}
	}
	var missing []discover.Node
	var unwanted []string
	// While part of the module is unreadable, a node's mode may be unknown, and so may its device.
	whole := module == nil || len(module.Unreadable) == 0
	for _, node := range p.seen.MissingNodes {
		if whole || node.Mode != 0 {
			missing = append(missing, node)
		}
	}
	if whole {
		unwanted = slices.DeleteFunc(slices.Clone(p.seen.OurNodes), func(path string) bool { return wanted[path] })
	}
	if len(missing)+len(unwanted) > 0 {
		p.ensure(PartNodes, fmt.Sprint(missing, unwanted), func(host Publisher) error {
			return cmp.Or(each(missing, host.MakeNode), each(unwanted, host.RemoveNode))
		})
	}
}
