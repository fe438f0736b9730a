package plan

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/pkg/cdi"
)

// syncSpecs keeps our CDI specs equal to the catalog. NRI injection does not depend on them.
func (p *pass) syncSpecs() {
	p.next.Specs = p.specsInForce()
	if !p.mayChangeSpecs() {
		return
	}
	wanted, wish, err := p.wantedSpecs()
	p.report(PartCDI, err)
	// Only a daemon that has watched the devices can vouch for those names.
	keepNames := p.seen.Peer && p.specHasAwaitedNames(wanted[cdi.KindGPU])
	changes, agreed := map[string][]byte{}, true
	for _, kind := range specdir.Kinds {
		there, exists := findSpec(p.next.Specs, kind, false)
		_, displaced := findSpec(p.next.Specs, kind, true)
		switch want := wanted[kind]; {
		case want == nil && !exists, want != nil && bytes.Equal(want, there.Content):
		case want == nil && !displaced && p.specStillFits(there):
		case want == nil && !displaced && p.seen.Module != nil && p.ofPeer(there):
			p.awaitPeer()
		case want != nil && keepNames && offersAlike(there.Outline, specdir.OutlineOf(want)):
			agreed, p.next.NVML.LeftToPeer = false, true
			p.awaitPeer()
		// A peer may have removed it for another program's spec that we cannot read.
		case want != nil && (there.Tree != "" || p.seen.ForeignErr != nil) && p.leaveToPeer(PartCDI, wish):
			agreed = false
		default:
			changes[kind], agreed = want, false
		}
	}
	if agreed && p.next.Catalog != nil {
		p.next.granted[PartCDI] = wish
	}
	if len(changes) > 0 && p.tryAndReport(PartCDI, wish) {
		p.next.Work.Specs = changes
	}
}

func (p *pass) mayChangeSpecs() bool {
	switch err := p.seen.StateErr; {
	case p.Role == Once:
		return err == nil && p.next.Catalog != nil && !p.next.NVML.Asking
	case errors.Is(err, publish.ErrNewerFormat):
		return false
	case rootfs.IsTransient(err):
		return p.seen.Module == nil
	default:
		// A daemon that has the state directory knows better than one that has not.
		return err == nil || p.seen.Module == nil || !p.seen.Peer
	}
}

// wantedSpecs leaves out a kind that another program's spec has. Ours would cancel
// one in the same directory, and silently override one in /etc/cdi.
func (p *pass) wantedSpecs() (wanted map[string][]byte, wish string, failure error) {
	wanted = map[string][]byte{}
	sum := sha256.New()
	for _, kind := range specdir.Kinds {
		if _, displaced := findSpec(p.next.Specs, kind, true); displaced || p.next.Catalog == nil {
			continue
		}
		spec, err := p.next.Catalog.Spec(kind)
		if err == nil {
			wanted[kind], err = json.Marshal(spec)
		}
		failure = errors.Join(failure, err)
		sum.Write(wanted[kind])
	}
	return wanted, string(sum.Sum(nil)), failure
}

// ofPeer reports whether a spec names a driver in the state directory of a daemon that runs.
func (p *pass) ofPeer(spec specdir.File) bool {
	return p.seen.Peer && spec.Tree != "" && !strings.HasPrefix(spec.Tree, publish.GenerationsPath(p.StateDir)+"/")
}

// specHasAwaitedNames reports whether the spec that is there has names that ours lacks until NVML answers.
func (p *pass) specHasAwaitedNames(ours []byte) bool {
	if !p.next.NVML.NamesAwaited || ours == nil {
		return false
	}
	there, _ := findSpec(p.next.Specs, cdi.KindGPU, false)
	own := specdir.OutlineOf(ours)
	return len(there.Names) > len(own.Names) && offersAlike(there.Outline, own)
}

// offersAlike reports whether a spec has the nodes that ours would.
func offersAlike(there, own specdir.Outline) bool {
	return maps.Equal(there.Control, own.Control) && maps.Equal(there.Nodes, own.Nodes)
}

func findSpec(files []specdir.File, kind string, foreign bool) (specdir.File, bool) {
	i := slices.IndexFunc(files, func(file specdir.File) bool { return file.Kind == kind && file.Foreign == foreign })
	if i < 0 {
		return specdir.File{}, false
	}
	return files[i], true
}
