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
	if p.seen.StateErr != nil || !p.seen.Writer {
		return
	}
	root, g, desired := p.seen.OperatorRoot, p.next.Generation, ""
	// A driver container that is being restarted will want its place back.
	if g != nil && !g.FromOperatorRoot() {
		desired = g.Dir
	}
	if slices.ContainsFunc(p.seen.Generations, func(other Generation) bool { return other.Dir == desired && other.Exposed }) {
		return
	}
	if desired != "" && root.Taken {
		p.report(PartOperatorRoot, errOperatorRootTaken)
	}
	// Daemons with no catalog all count as the writer, so they would withdraw each other's tree.
	if desired == "" || root.Taken || p.next.Catalog == nil {
		g = nil
	}
	if root.Ours || g != nil {
		p.ensure(PartOperatorRoot, desired, func(host Publisher) error { return host.Expose(g) })
	}
}
