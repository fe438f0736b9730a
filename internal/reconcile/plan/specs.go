package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

// syncSpecs keeps our CDI specs equal to the catalog. NRI injection does not depend on them.
func (p *pass) syncSpecs() {
	p.next.Specs = p.specsInForce()
	if !p.seen.Writer || p.leavesSpecs() {
		return
	}
	var changed []string
	wanted := map[string][]byte{}
	for _, kind := range specdir.NVIDIAKinds {
		wanted[kind] = p.wantedSpec(kind)
		ours, exists := p.findSpec(kind, false)
		if differs := exists != (wanted[kind] != nil) || !bytes.Equal(wanted[kind], ours.Content); differs && !p.stillFits(ours) {
			changed = append(changed, kind)
		}
	}
	if len(changed) > 0 {
		p.ensure(PartCDI, fmt.Sprintf("%s", wanted), func(host Publisher) error {
			return each(changed, func(kind string) error { return host.WriteSpec(kind, wanted[kind]) })
		})
	}
}

func (p *pass) leavesSpecs() bool {
	unknown := errors.Is(p.seen.StateErr, state.ErrNewerFormat) || (rootfs.IsTransient(p.seen.StateErr) && p.seen.Module != nil)
	// A new build has its hook a round later, and until then the specs of the last one work.
	awaitsHook := p.next.Generation != nil && errors.Is(p.next.Err, ErrNotYet) && p.next.Pending(PartHook)
	return p.LeaveSpecs || unknown || awaitsHook
}

// wantedSpec is nil for a kind that another program's spec has. Ours would cancel
// one in the same directory, and silently override one in /etc/cdi.
func (p *pass) wantedSpec(kind string) (content []byte) {
	if _, taken := p.findSpec(kind, true); taken || p.next.Catalog == nil {
		return nil
	}
	spec, err := p.next.Catalog.Spec(kind)
	if err == nil {
		content, err = json.Marshal(spec)
	}
	p.report(PartCDI, err)
	return content
}

// stillFits reports whether a spec from before all GPUs became unreadable agrees with all that can be read.
func (p *pass) stillFits(file specdir.File) bool {
	var spec specs.Spec
	_, taken := p.findSpec(file.Kind, true)
	if taken || p.next.Generation == nil || !noGPUReadable(p.next.Module) || json.Unmarshal(file.Content, &spec) != nil {
		return false
	}
	control := cdi.Describe(&discover.Driver{Module: *p.next.Module}, "", "").Common().DeviceNodes
	return reflect.DeepEqual(spec.ContainerEdits.DeviceNodes, control) && bytes.Contains(file.Content, []byte(p.next.Generation.Tree()))
}

// specsInForce has other programs' specs as they were last read.
func (p *pass) specsInForce() []specdir.File {
	if p.seen.ForeignErr != nil {
		return slices.Concat(p.next.foreignSpecs, p.seen.Specs)
	}
	if !rootfs.IsTransient(p.seen.StateErr) {
		p.next.foreignSpecs = slices.DeleteFunc(slices.Clone(p.seen.Specs), func(file specdir.File) bool { return !file.Foreign })
	}
	return p.seen.Specs
}

func (p *pass) findSpec(kind string, foreign bool) (specdir.File, bool) {
	for _, file := range p.next.Specs {
		if file.Kind == kind && file.Foreign == foreign {
			return file, true
		}
	}
	return specdir.File{}, false
}
