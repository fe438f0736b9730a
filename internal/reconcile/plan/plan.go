// Package plan decides what containers get, and what must change on the host.
//
// [Next] is a pure function. Package observe reads the host for it, package daemon
// does the work that it returns, and the log, the metrics, the health endpoints
// and doctor only show its [Outcome].
package plan

import (
	"errors"
	"time"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

// Role is who plans.
type Role int

const (
	// Daemon follows the host for as long as it runs.
	Daemon Role = iota
	// Once publishes and ends. A person waits for it, so it asks NVML at once, and afresh.
	Once
	// DryRun is Once for a caller that asks NVML and does no other work.
	DryRun
)

// Settings stay the same from one outcome to the next.
type Settings struct {
	Role         Role
	StateDir     string
	ReleaseAfter time.Duration
	NVMLTimeout  time.Duration
}

// memory is what one outcome passes on to the next.
type memory struct {
	attempts map[Part]attempt
	// granted has, for each part, the last wish of ours that came true.
	granted       map[Part]string
	hookInstalled bool
	unusedSince   map[string]time.Time
	shares        []discover.Share
	foreignSpecs  []specdir.File
	nvml          nvmlMemory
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
	p.next = Outcome{Problems: map[Part]error{}, NoHardware: seen.NoHardware, memory: previous.memory}
	p.takeResults()
	p.takeNVMLResult()
	if seen.Module == nil && !errors.Is(seen.ModuleErr, discover.ErrNoModule) {
		return p.keepAll(seen.ModuleErr)
	}
	p.checkReadable()
	// These three decide what describe offers. The steps after it bring the host in line.
	p.chooseGeneration()
	p.provideHook()
	p.followNVML()
	p.describe()
	p.syncNodes()
	p.syncOperatorRoot()
	p.syncSpecs()
	p.releaseUnused()
	p.reportDriver()
	return p.next
}

var errNoUVM = &problem.Error{
	Cause: "the nvidia_uvm module is not loaded, so containers that were allotted a GPU wait", Fix: "load it on the host",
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
		hook, _ := publish.HookPaths(p.StateDir)
		next.Catalog = cdi.Describe(driver, next.Generation.Tree(), hook)
	}
	if next.Catalog != nil && !next.Module.UVM {
		p.report(PartUVM, errNoUVM)
	}
	if next.PeerServes = next.Catalog == nil && p.seen.PeerServes; next.PeerServes {
		p.awaitPeer()
	}
}

// reportDriver tells a lack of a driver that is a failure from one that is not.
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
