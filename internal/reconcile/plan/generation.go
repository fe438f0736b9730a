package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/pkg/discover"
)

const (
	// settleTime keeps containers from getting only what an installer has copied so far.
	settleTime = 300 * time.Millisecond
	// partialSettleTime is for one that lacks nvidia-smi or libcuda, as a package manager pauses between packages.
	partialSettleTime = 10 * time.Second
	// maxUnused bounds the generations that wait for their release, and so our mounts.
	maxUnused = 8
)

// chooseGeneration keeps what is published for the module, whatever has become
// of the host's files, until the host has more to offer.
func (p *pass) chooseGeneration() {
	seen, next := &p.seen, &p.next
	switch last := p.previous.Generation; {
	case seen.Module == nil:
		next.Err = seen.ModuleErr
	case rootfs.IsTransient(seen.StateErr) && p.previous.Catalog != nil && last.Fits(seen.Module):
		next.Generation, next.Install = last, &last.Install
		p.report(PartFiles, p.previous.Problems[PartFiles])
	case seen.StateErr != nil:
		next.Err = seen.StateErr
	default:
		adopted := adopt(seen.Generations)
		err := p.build(adopted)
		if adopted == nil {
			next.Install, next.NoFiles, next.Err = seen.Install, seen.Install == nil, cmp.Or(err, ErrNotYet)
			return
		}
		next.Generation, next.Install, next.shares = adopted.Record, &adopted.Record.Install, adopted.Shares
		if adopted.HostHasIt && !rootfs.IsTransient(err) {
			next.Overlooked = err
		}
		if stale := adopted.StaleRelays; stale != nil {
			p.ensure(PartSockets, fmt.Sprint(stale), func(host Publisher) error { return each(stale, host.UpdateRelay) })
		}
		if err != nil {
			p.report(PartFiles, problem.Extend(err, "but until its unload containers still get the published copy"))
		}
	}
}

// adopt returns the latest usable generation, or nil.
func adopt(generations []Generation) (best *Generation) {
	for i, g := range generations {
		if g.Usable && (best == nil || g.Record.Serial > best.Record.Serial) {
			best = &generations[i]
		}
	}
	return best
}

// build plans a generation of the host's files if they call for one, and returns
// why they cannot be published.
func (p *pass) build(adopted *Generation) error {
	module, install := p.seen.Module, p.seen.Install
	if install == nil {
		return p.seen.InstallErr
	}
	desired := fmt.Sprint(module.Load, install.Changed.UnixNano(), install.Programs, install.Libraries, len(install.Data),
		install.Libraries32, len(install.Desktop))
	record := publish.Generation{Version: module.Version, Load: module.Load, Install: *install, NoCompat: module.HasConsumerGPU()}
	if adopted != nil {
		// Only a writer that can serve follows the host's files, or daemons with different driver roots would take turns.
		elected := p.seen.Writer && p.seen.Hook != publish.HookMissing && !p.seen.HookNoexec && !noGPUReadable(module)
		if wanted := adopted.Outdated || (adopted.Superseded && elected); adopted.FilesErr != nil || !wanted {
			return adopted.FilesErr
		}
		record.Serial = adopted.Record.Serial + 1
	}
	if wait := SettleTime(install); p.now.Sub(install.Changed).Abs() < wait {
		p.wakeAt(install.Changed.Add(wait))
		return nil
	}
	return p.schedule(PartFiles, desired, func(host Publisher) error { return host.Build(record) })
}

// SettleTime is how long an install must be left alone before it is published.
func SettleTime(install *discover.Install) time.Duration {
	if install.Partial {
		return partialSettleTime
	}
	return settleTime
}

// releaseUnused lets other generations go after a while, since a container that is
// created but not started yet still names one.
func (p *pass) releaseUnused() {
	if p.seen.StateErr != nil {
		return
	}
	var unused, due []string
	since := map[string]time.Time{}
	for _, g := range p.seen.Generations {
		// Specs that were saved under an earlier release name its generation, and an upgrade must not break them.
		if !g.Outdated && (p.next.Generation == nil || g.Dir != p.next.Generation.Dir) {
			unused, since[g.Dir] = append(unused, g.Dir), cmp.Or(p.previous.unusedSince[g.Dir], p.now)
		}
	}
	p.next.unusedSince = since
	slices.SortStableFunc(unused, func(a, b string) int { return since[a].Compare(since[b]) })
	for i, dir := range unused {
		if at := since[dir].Add(p.ReleaseAfter); p.now.Before(at) && len(unused)-i <= maxUnused {
			p.wakeAt(at)
		} else {
			due = append(due, dir)
		}
	}
	if len(due) > 0 {
		p.ensure(PartRelease, fmt.Sprint(due), func(host Publisher) error { return each(due, host.Release) })
	}
}
