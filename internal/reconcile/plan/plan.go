// Package plan decides what containers get, and what must change on the host.
//
// [Next] is a pure function. Package reconcile reads the host for it and does the work that it
// returns. The log, the metrics, the health endpoints and doctor only show its [Outcome].
package plan

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"strings"
	"time"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/reconcile/modprobe"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

const fabricInterval = 5 * time.Second

type Settings struct {
	// StateDir and Hook are host paths.
	StateDir, Hook string
	ReleaseAfter   time.Duration
	// DryRun is for a caller that does none of the work, and LeaveSpecs for one that writes no CDI spec.
	DryRun, LeaveSpecs bool
	// DevicePlugin is set if this daemon may hand out GPUs.
	DevicePlugin bool
	// AllottedLimits are the memory limits that pods have been or may be allotted with, and 0 for none. It is empty if no pod is.
	AllottedLimits []uint64
}

// memory is what one outcome passes on to the next.
type memory struct {
	attempts       map[Part]attempt
	unusedSince    map[string]time.Time
	shares         []discover.Share
	foreignSpecs   []specdir.File
	allottedLimits []uint64
}

// pass is one call of Next.
type pass struct {
	Settings
	seen     Observation
	previous Outcome
	now      time.Time
	next     Outcome
}

// Next returns the outcome that follows another, or the zero one. After doing its
// work, observe and call Next again with the same time, until there is no work.
func Next(settings Settings, previous Outcome, seen Observation, now time.Time) Outcome {
	p := &pass{Settings: settings, seen: seen, previous: previous, now: now}
	p.next = Outcome{Module: seen.Module, NVML: seen.NVML, Modules: seen.Modules, Problems: map[Part]error{}, memory: previous.memory}
	// An attempt that schedule does not carry over has had its effect.
	p.next.attempts = map[Part]attempt{}
	if !seen.IsKnown() {
		return p.keepAll(seen.ModuleErr)
	}
	if seen.Idle {
		p.next.Idle = seen.ModuleErr
	}
	p.checkReadable()
	p.report(PartNVML, seen.NVML.Err)
	p.report(PartKernelLog, seen.LogErr)
	if p.next.FabricErr = seen.FabricErr; seen.FabricErr != nil {
		// Nothing that we could watch shows a new process.
		p.wakeAt(now.Add(fabricInterval))
	}

	// These two decide what describe offers. The steps after it bring the host in line.
	p.chooseGeneration()
	p.syncHook()
	p.describe()

	p.syncNodes()
	p.syncOperatorRoot()
	p.syncSpecs()
	p.syncAllottedSpec()
	p.releaseUnused()
	p.reportDriver()
	return p.next
}

// describe makes the catalog from which containers are served.
func (p *pass) describe() {
	next := &p.next
	if next.Err == nil && noGPUReadable(next.Module) {
		// Or a container that asks for all would start with none.
		next.Err = unreadable(next.Module)
	}
	if next.Err == nil {
		driver := &discover.Driver{Module: *next.Module, Install: *next.Install, Shares: next.shares}
		next.Catalog = cdi.Describe(driver, next.Generation.Tree(), p.Hook)
	}
	if next.Generation != nil {
		// The host's file may be deleted by now, or lie on a noexec mount.
		next.NVMLLibrary = next.Generation.NVML()
	} else if p.DryRun && next.Install != nil {
		next.NVMLLibrary = next.Install.NVML().Source
	}
	if obstacle := next.Modules.Missing[discover.ModuleUVM]; next.Catalog != nil && obstacle != nil {
		p.report(PartUVM, fmt.Errorf("the nvidia_uvm module is not loaded, so CUDA cannot work, and containers that were allotted a GPU wait: %w", obstacle))
	}
	next.PeerServes = next.Catalog == nil && next.Module != nil && !p.seen.Writer
}

// reportDriver decides whether it is a failure to have no driver.
func (p *pass) reportDriver() {
	switch err := p.next.Err; {
	case errors.Is(err, discover.ErrNoModule):
		// Normal on a node with no GPU, and while an installer is at work.
		p.report(PartDriver, p.seen.StateErr)
	case errors.Is(err, ErrNotYet):
		// Neither a failure nor the end of one.
		p.report(PartDriver, p.previous.Problems[PartDriver])
	default:
		p.report(PartDriver, err)
	}
}

func (p *pass) report(part Part, err error) {
	if err != nil {
		p.next.Problems[part] = err
	}
}

func (p *pass) wakeAt(at time.Time) {
	if p.next.Wake.IsZero() || at.Before(p.next.Wake) {
		p.next.Wake = at
	}
}

// Not being able to look says nothing of the driver, so what was known is kept.

// keepAll changes nothing.
func (p *pass) keepAll(err error) Outcome {
	kept := p.previous
	kept.Work, kept.Wake, kept.memory = nil, p.now.Add(retryInterval), p.next.memory
	// NVML waits too, as the module may be on its way out.
	kept.Problems, kept.NVMLLibrary = p.next.Problems, ""
	// No module is loaded unless the host can be read, so no container may wait for one.
	kept.Modules = modprobe.Status{}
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
