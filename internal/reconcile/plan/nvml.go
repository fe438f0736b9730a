package plan

import (
	"context"
	"errors"
	"time"

	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/pkg/discover"
)

// A query wakes every GPU, and an unload, a MIG change or a reset fails while it
// runs. So there is one only for a reason, and only on a host that has been still.

// reasons lists what procfs cannot answer.
var reasons = []struct {
	text    string
	applies func(n *nvmlMemory) bool
}{
	{"the module is new", func(n *nvmlMemory) bool { return n.answer == nil }},
	{"a GPU or MIG device is new", func(n *nvmlMemory) bool {
		return compareDevices(&n.answer.Module, n.kernel).gainsNames()
	}},
	{"MIG devices may have new indices", func(n *nvmlMemory) bool {
		return hasMIG(&n.answer.Module, func(mig discover.MIGDevice) bool { return mig.Index == unnumbered })
	}},
	{"a device was faulty or had no name", func(n *nvmlMemory) bool {
		return incomplete(withAnswer(n.kernel, &n.answer.Module))
	}},
}

// stillness says how long the host must be left alone after a change. The first row that fits decides.
var stillness = []struct {
	applies func(deviceChange) bool
	wait    time.Duration
}{
	// Other modules follow, and an installer may unload them all again.
	{func(c deviceChange) bool { return c.gainedGPU || c.gainedNode }, afterLoad},
	// Containers wait for these names.
	{func(c deviceChange) bool { return c.gainedMIG }, 2 * time.Second},
	// It is likely the first step of an unload or of a MIG change.
	{func(c deviceChange) bool { return c.lost }, time.Minute},
}

const (
	afterLoad = 5 * time.Second

	firstNVMLRetry = 10 * time.Second
	lastNVMLRetry  = 10 * time.Minute
)

// nvmlMemory holds for one load of the module.
type nvmlMemory struct {
	// kernel is the module as it was last seen.
	kernel *discover.Module
	answer *publish.Answer
	// inherited is set for an answer from before we started that lacks a MIG device, and unsaved for one that only we have.
	inherited, unsaved bool
	asking, asked      bool
	stillAt, retryAt   time.Time
	backoff            time.Duration
	timeouts           int
	err                error
	foundNone          bool
}

func (p *pass) takeNVMLResult() {
	n, result := &p.next.nvml, p.seen.NVML
	if result == nil || !n.asking {
		return
	}
	n.asking, n.asked, n.err = false, true, result.Err
	n.foundNone = errors.Is(n.err, probe.ErrNoGPU) || (n.foundNone && n.err != nil)
	if errors.Is(n.err, context.DeadlineExceeded) {
		n.timeouts++
	}
	if n.err == nil {
		serial := 0
		for _, earlier := range []*publish.Answer{n.answer, p.seen.Answer} {
			if earlier != nil {
				serial = max(serial, earlier.Serial+1)
			}
		}
		n.answer = &publish.Answer{Load: n.kernel.Load, Serial: serial, Module: *result.Module}
		n.inherited, n.unsaved = false, true
	}
	if n.err != nil || incomplete(result.Module) {
		n.backOff(p.now)
	} else {
		n.endBackOff()
	}
}

func (n *nvmlMemory) endBackOff() { n.backoff, n.retryAt = 0, time.Time{} }

func (n *nvmlMemory) backOff(now time.Time) {
	n.backoff = min(max(2*n.backoff, firstNVMLRetry), lastNVMLRetry)
	n.retryAt = now.Add(n.backoff)
}

// followNVML gives the module all that NVML has said of it, and plans a query if one is due.
// Device numbers come from the kernel alone, so nothing here waits for NVML.
func (p *pass) followNVML() {
	n, module := &p.next.nvml, p.seen.Module
	p.followKernel()
	if p.next.Module = module; module == nil {
		return
	}
	if p.next.NVML.Withheld = p.seen.NVMLWithheld; p.next.NVML.Withheld != nil {
		return
	}
	p.shareAnswer()
	if n.answer != nil {
		p.next.Module = withAnswer(module, &n.answer.Module)
	}
	if reason := n.reason(); reason == "" {
		n.err, n.foundNone = nil, false
		n.endBackOff()
		p.stopQuery()
	} else if !n.asking {
		p.askWhenDue(reason)
	}
	namingMIG := n.backoff == 0 && hasMIG(p.next.Module, unnamed)
	p.next.NVML = NVMLStatus{
		Asking: n.asking, Answered: n.answer != nil, FoundNone: n.foundNone, NamingMIG: namingMIG,
		NamesAwaited: (n.answer == nil && !n.asked && incomplete(module)) || (n.inherited && namingMIG),
	}
	p.report(PartNVML, explainNVML(n.err))
}

// followKernel notes what has changed since the last pass, and ends a query that may be in somebody's way.
func (p *pass) followKernel() {
	n, module := &p.next.nvml, p.seen.Module
	if module == nil || n.kernel == nil || n.kernel.Load != module.Load || n.kernel.Version != module.Version {
		p.stopQuery()
		*n = nvmlMemory{kernel: module, stillAt: p.now.Add(afterLoad)}
		return
	}
	change := compareDevices(n.kernel, module)
	n.kernel = module
	for _, row := range stillness {
		if row.applies(change) {
			n.stillAt = p.now.Add(row.wait)
			break
		}
	}
	// An installer that has just written files may go on to reload the module.
	if g, last := p.next.Generation, p.previous.Generation; g != nil && (last == nil || last.Dir != g.Dir) {
		n.stillAt = later(n.stillAt, p.now.Add(afterLoad))
	}
	if change.gainsNames() {
		n.endBackOff()
	}
	if change.lost {
		p.stopQuery()
	}
}

func (p *pass) stopQuery() {
	if p.next.nvml.asking {
		p.next.Work.StopNVML, p.next.nvml.asking = true, false
	}
}

// shareAnswer takes another instance's later answer, forgets what has gone, and saves ours.
func (p *pass) shareAnswer() {
	n, saved := &p.next.nvml, p.seen.Answer
	if p.Role == Daemon && saved != nil && saved.Load == n.kernel.Load && saved.Module.Version == n.kernel.Version &&
		(n.answer == nil || saved.Serial > n.answer.Serial) {
		n.inherited = n.answer == nil && p.previous.Module == nil && compareDevices(&saved.Module, n.kernel).gainedMIG
		if n.answer, n.unsaved = saved, false; incomplete(&saved.Module) {
			n.backOff(p.now)
		}
	}
	if n.answer == nil {
		return
	}
	if kept, changed := withoutGone(&n.answer.Module, n.kernel); changed {
		n.answer, n.unsaved = &publish.Answer{Load: n.answer.Load, Serial: n.answer.Serial + 1, Module: kept}, true
	}
	// One that lacks what we could not read would take those names from an instance that can.
	if n.unsaved && p.seen.StateErr == nil && len(n.answer.Module.Unreadable) == 0 {
		p.next.Work.SaveAnswer, n.unsaved = n.answer, false
	}
}

func (n *nvmlMemory) reason() string {
	for _, reason := range reasons {
		if reason.applies(n) {
			return reason.text
		}
	}
	return ""
}

func (p *pass) askWhenDue(reason string) {
	n, library := &p.next.nvml, ""
	switch {
	case p.Role != Daemon && n.asked, noGPUReadable(n.kernel):
		return
	case p.next.Generation != nil:
		// The host's file may be deleted by now, or lie on a noexec mount.
		library = p.next.Generation.NVML()
	case p.Role == DryRun && p.next.Install != nil:
		library = p.next.Install.NVML().Source
	default:
		return
	}
	if due := later(n.stillAt, n.retryAt); p.Role == Daemon && p.now.Before(due) {
		p.wakeAt(due)
		return
	}
	timeout := probe.Deadline(p.NVMLTimeout, len(n.kernel.GPUs), n.timeouts)
	p.next.Work.AskNVML, n.asking = &Query{Module: n.kernel, Library: library, Timeout: timeout, Reason: reason}, true
}

func explainNVML(err error) error {
	if err == nil {
		return nil
	}
	consequence := "so only whole GPUs and what it said before are served"
	if errors.Is(err, probe.ErrNoGPU) {
		consequence = "so they count as faulty, and containers that were allotted one wait"
	}
	return problem.Wrap(problem.Extend(err, consequence), probe.WhereToLook)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
