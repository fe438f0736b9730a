package plan

import (
	"slices"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/problem"
)

var errOperatorRootTaken = &problem.Error{
	Cause: layout.OperatorRoot + ", where the GPU Operator looks, holds something else, which is not ours and is left alone",
	Fix:   "unmount or empty it, and the driver appears there by itself",
}

// syncOperatorRoot shows the generation where NVIDIA's operator looks for a driver.
func (p *pass) syncOperatorRoot() {
	if p.seen.StateErr != nil {
		return
	}
	root, g, wish := p.seen.OperatorRoot, p.next.Generation, ""
	// A driver container that is being restarted will want its place back.
	if g != nil && !g.FromOperatorRoot() {
		wish = g.Dir
	}
	shown := slices.IndexFunc(p.seen.Generations, func(other Generation) bool {
		return other.Record != nil && other.Record.TreeID == root.Tree
	})
	if shown >= 0 && p.seen.Generations[shown].Dir == wish && p.seen.Generations[shown].Exposed {
		p.next.granted[PartOperatorRoot] = wish
		return
	}
	if wish == "" {
		p.next.granted[PartOperatorRoot] = wish
	}
	if root.Ours && shown < 0 && p.seen.Module != nil && p.leaveToPeer(PartOperatorRoot, wish) {
		return
	}
	expose := wish != "" && !root.Taken
	if wish != "" && root.Taken {
		p.report(PartOperatorRoot, errOperatorRootTaken)
	}
	if (root.Ours || expose) && p.tryAndReport(PartOperatorRoot, wish) {
		if p.next.Work.Withdraw = root.Ours; expose {
			p.next.Work.Expose = g
		}
	}
}
