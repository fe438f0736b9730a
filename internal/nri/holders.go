package nri

import (
	"maps"
	"strings"
	"time"

	"nri-nvidia-driver/internal/kube/holders"
	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/inject"
)

// endedFor is how long a pod that has stopped is still told of its GPU's fault, which may be why.
const endedFor = 10 * time.Second

// slot is a container of one sandbox, through all of its restarts.
type slot struct{ sandbox, container string }

func slotOf(c missed.Container) slot { return slot{c.Pod.GetId(), c.Spec.GetName()} }

// holder is one that has GPUs, from its first creation until its pod stops.
type holder struct {
	holders.Holding
	// ours is set if our device plugin has allotted them.
	allotted, ours bool
	// ran is set once any of its containers has started, and created has the ID of the latest.
	ran     bool
	created string
	endedAt time.Time
}

func holderOf(c missed.Container, decision inject.Decision) holder {
	h := holder{created: c.Spec.GetId(), allotted: decision.Allotted, ours: decision.Reason == inject.ReasonDevicePlugin}
	h.Holder = status.Holder{Names: c.Names(), PodUID: c.Pod.GetUid()}
	for _, held := range decision.Holds {
		h.Places = append(h.Places, held.Place)
	}
	return h
}

// Holders returns none while we are not connected, as what we know may then be outdated.
func (p *Plugin) Holders() (all []holders.Holding) {
	if !p.Monitor.Report().Link.Connected {
		return nil
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.forgetEnded()
	for _, h := range p.holders {
		all = append(all, h.Holding)
	}
	return all
}

// started needs the mutex. The decision at its creation knew better whether it was allotted what it now has.
func (p *Plugin) started(c missed.Container, decision inject.Decision) {
	h, created := p.holders[slotOf(c)]
	if !created && len(decision.Holds) == 0 {
		return
	}
	if !created {
		h = holderOf(c, decision)
	}
	h.ID, h.ran = c.Spec.GetId(), true
	p.holders[slotOf(c)] = h
}

func (p *Plugin) stopped(c missed.Container) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if h, holds := p.holders[slotOf(c)]; holds && h.ID == c.Spec.GetId() {
		h.ID = ""
		p.holders[slotOf(c)] = h
	}
}

// removed forgets one that has never run, and so never had its GPUs. It needs the mutex.
func (p *Plugin) removed(c missed.Container) {
	if h := p.holders[slotOf(c)]; !h.ran && h.created == c.Spec.GetId() {
		delete(p.holders, slotOf(c))
	}
}

func (p *Plugin) release(sandbox string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.forgetEnded()
	for s, h := range p.holders {
		if s.sandbox == sandbox && !h.Ended {
			h.Ended, h.endedAt = true, time.Now()
			p.holders[s] = h
		}
	}
}

func (p *Plugin) forgetEnded() {
	maps.DeleteFunc(p.holders, func(_ slot, h holder) bool { return h.Ended && time.Since(h.endedAt) > endedFor })
}

// nameGPUs is for the log.
func nameGPUs(decision inject.Decision) string {
	var names []string
	for _, held := range decision.Holds {
		names = append(names, held.Name())
	}
	byPrivilege := decision.Reason == inject.ReasonPrivileged || decision.Reason == inject.ReasonAnnotation
	if names == nil && byPrivilege && decision.Adjustment != nil && !decision.Declines {
		return "all"
	}
	return strings.Join(names, ",")
}
