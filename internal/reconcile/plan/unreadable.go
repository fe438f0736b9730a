package plan

import (
	"maps"
	"path"
	"strings"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/discover"
)

// Not being able to look says nothing of the driver, so what was known is kept.

// keepAll changes nothing.
func (p *pass) keepAll(err error) Outcome {
	kept := p.previous
	kept.Work, kept.Wake, kept.memory = nil, p.now.Add(retryInterval), p.next.memory
	// NVML waits too, as the module may be on its way out.
	kept.Problems, kept.NVMLLibrary = p.next.Problems, ""
	maps.Copy(kept.Problems, p.previous.Problems)
	kept.Problems[PartRead] = err
	if kept.Catalog == nil {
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
