package plan

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/pkg/discover"
)

// Not being able to look says nothing of the driver, so what was known is kept.

// keepAll changes nothing.
func (p *pass) keepAll(err error) Outcome {
	kept := p.previous
	kept.Work, kept.Wake, kept.memory = Work{}, p.now.Add(retryInterval), p.next.memory
	kept.NVML.Asking = kept.nvml.asking
	kept.Problems = p.next.Problems
	maps.Copy(kept.Problems, p.previous.Problems)
	if kept.Problems[PartRead] = err; kept.Catalog == nil {
		kept.Err, kept.Problems[PartDriver] = err, err
	}
	return kept
}

// checkReadable reports what could not be read this time.
func (p *pass) checkReadable() {
	switch module := p.seen.Module; {
	case rootfs.IsTransient(p.seen.StateErr):
		p.report(PartRead, p.seen.StateErr)
	case module != nil && len(module.Unreadable) > 0:
		p.report(PartRead, unreadable(module))
	case p.seen.ForeignErr != nil:
		p.report(PartRead, p.seen.ForeignErr)
	case p.seen.StateErr == nil:
		return
	}
	p.wakeAt(p.now.Add(retryInterval))
}

// specsInForce has other programs' specs as they were last read.
func (p *pass) specsInForce() []specdir.File {
	if p.seen.ForeignErr != nil {
		return slices.Concat(p.next.foreignSpecs, p.seen.Specs)
	}
	if !rootfs.IsTransient(p.seen.StateErr) {
		p.next.foreignSpecs = slices.DeleteFunc(
			slices.Clone(p.seen.Specs),
			func(f specdir.File) bool { return !f.Foreign },
		)
	}
	return p.seen.Specs
}

// specStillFits reports whether a spec from before all GPUs became unreadable
// still fits all that can be seen.
func (p *pass) specStillFits(spec specdir.File) bool {
	module, g := p.seen.Module, p.next.Generation
	if g == nil || !noGPUReadable(module) || spec.Tree != g.Tree() {
		return false
	}
	control := map[string]specdir.Numbers{}
	for _, node := range module.Control {
		control[node.Path] = specdir.Numbers{Major: int64(node.Major), Minor: int64(node.Minor)}
	}
	return maps.Equal(control, spec.Control)
}

// hidden reports whether a GPU, or part of it, may be missing from a module only
// because one of its files is unreadable.
func hidden(module *discover.Module, gpu *discover.GPU) bool {
	return slices.ContainsFunc(module.Unreadable, func(file string) bool {
		return strings.Contains(file, "/"+gpu.BusID+"/") ||
			strings.Contains(file, fmt.Sprintf("/gpu%d/", gpu.Node.Minor))
	})
}

func unreadableGPUs(module *discover.Module) (count int) {
	for _, file := range module.Unreadable {
		if path.Base(file) == "information" {
			count++
		}
	}
	return count
}

func noGPUReadable(module *discover.Module) bool {
	return len(module.GPUs) == 0 && unreadableGPUs(module) > 0
}

func unreadable(module *discover.Module) error {
	cause := "the driver does not let us read " + strings.Join(module.Unreadable, ", ")
	if !noGPUReadable(module) {
		cause += ", so only its other devices are served"
	}
	return &problem.Error{Cause: cause, Fix: probe.WhereToLook}
}
