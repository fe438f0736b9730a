package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/state"
)

// syncSpecs keeps our CDI specs equal to the catalog. NRI injection does not depend on them.
func (p *pass) syncSpecs() {
	p.next.Specs = p.specsInForce()
	unknown := errors.Is(p.seen.StateErr, state.ErrNewerFormat) || (rootfs.IsTransient(p.seen.StateErr) && p.seen.Module != nil)
	if !p.seen.Writer || p.LeaveSpecs || unknown {
		return
	}
	var changed []string
	wanted := map[string][]byte{}
	for _, kind := range specdir.Kinds {
		wanted[kind] = p.wantedSpec(kind)
		if ours, exists := p.findSpec(kind, false); exists != (wanted[kind] != nil) || !bytes.Equal(wanted[kind], ours.Content) {
			changed = append(changed, kind)
		}
	}
	if len(changed) > 0 {
		p.ensure(PartCDI, fmt.Sprintf("%s", wanted), func(host Publisher) error {
			return each(changed, func(kind string) error { return host.WriteSpec(kind, wanted[kind]) })
		})
	}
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
