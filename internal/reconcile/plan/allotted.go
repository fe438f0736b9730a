package plan

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/cdi"
)

var errNoUVM = &problem.Error{Cause: "the nvidia_uvm module is not loaded, so CUDA cannot work", Fix: "load it on the host, unless that is under way"}

// syncAllottedSpec keeps the spec that our device plugin's allocations name, and only while CUDA can work, so
// that their pods wait otherwise. It is the device plugin's to write. Where that has been turned off it
// is the writer's, as those pods must still be able to restart.
func (p *pass) syncAllottedSpec() {
	next := &p.next
	ours, exists := p.findSpec(cdi.KindAllotted, false)
	next.allottedLimits = slices.Concat(next.allottedLimits, p.AllottedLimits, limitsIn(ours.Content))
	slices.Sort(next.allottedLimits)
	next.allottedLimits = slices.Compact(next.allottedLimits)
	next.Allots = p.DevicePlugin && !p.seen.PeerAllots && !next.PeerServes && next.Idle == nil
	next.Unallottable = p.whyNoCUDA()
	if len(next.allottedLimits) == 0 || p.seen.PeerAllots || (!next.Allots && !p.seen.Writer) {
		return
	}
	var wanted []byte
	if next.Unallottable == nil {
		if spec := next.Catalog.AllottedSpec(next.allottedLimits); spec != nil {
			wanted, next.Unallottable = json.Marshal(spec)
		}
	}
	switch {
	case p.leavesSpecs():
		next.Unallottable = cmp.Or(next.Unallottable, p.previous.Unallottable)
	case exists != (wanted != nil) || !bytes.Equal(wanted, ours.Content):
		p.ensure(PartAllottedSpec, string(wanted), func(host Publisher) error { return host.WriteSpec(cdi.KindAllotted, wanted) })
		next.Unallottable = cmp.Or(next.Unallottable, next.Problems[PartAllottedSpec], ErrNotYet)
	}
}

func (p *pass) whyNoCUDA() error {
	switch next := &p.next; {
	case next.Catalog == nil:
		return next.Err
	case !next.Module.UVM:
		return cmp.Or[error](next.Problems[PartUVM], errNoUVM)
	default:
		return next.Snapshot().CUDAErr
	}
}

// limitsIn reads the spec of an earlier daemon, whose pods may have limits that our settings lack.
func limitsIn(content []byte) (limits []uint64) {
	var spec specs.Spec
	_ = json.Unmarshal(content, &spec)
	for _, device := range spec.Devices {
		_, limit := cdi.SplitAllottedName(device.Name)
		limits = append(limits, limit)
	}
	return limits
}
