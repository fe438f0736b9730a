package deviceplugin

import (
	"context"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/problem"
)

const (
	// rivalsGrace lets one restart, and find the kubelet again after that has.
	rivalsGrace = 10 * time.Second
	// rivalsStart is how long one takes from making its socket to being registered.
	rivalsStart = time.Second
)

// rivalry is what we know of other allocators. They do not look out for us, so we always give way.
type rivalry struct {
	seen map[kubelet.Rival]time.Time
	// displaced has when we gave up each resource whose rival we have yet to reinstate.
	displaced map[string]time.Time
}

func (r *rivalry) has(resource string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(r.seen)), func(rival kubelet.Rival) bool { return rival.Resource == resource })
}

// yieldToRivals says who has the GPUs, or returns nil if we may.
func (p *Plugin) yieldToRivals(ctx context.Context) error {
	r := &p.rivalry
	for _, rival := range p.Kubelet.Rivals() {
		r.seen[rival] = time.Now()
		if e := p.endpoints[rival.Resource]; e != nil {
			e.close()
			delete(p.endpoints, rival.Resource)
			r.displaced[rival.Resource] = time.Now()
		} else if since, displaced := r.displaced[rival.Resource]; displaced && time.Since(since) > rivalsStart {
			delete(r.displaced, rival.Resource)
			p.reinstate(ctx, rival)
		}
	}
	maps.DeleteFunc(r.seen, func(_ kubelet.Rival, seen time.Time) bool { return time.Since(seen) > rivalsGrace })
	if len(r.seen) == 0 {
		return nil
	}
	first := slices.MinFunc(slices.Collect(maps.Keys(r.seen)), func(a, b kubelet.Rival) int { return strings.Compare(a.Name, b.Name) })
	return &problem.Error{
		Cause: first.Name + " hands out this node's GPUs, so we offer none",
		Fix:   "uninstall it, and we take over 10 s later; to keep it, set --device-plugin=false (chart: devicePlugin.enabled)",
	}
}

// reinstate registers a rival again. If it was quicker than our withdrawal, a kubelet before 1.37 has dropped it in our
// stead, and it would never notice. A link gives it another name, so that a later kubelet takes it for a second endpoint.
func (p *Plugin) reinstate(ctx context.Context, rival kubelet.Rival) {
	kubelet, err := p.dialKubelet()
	if err != nil {
		// It registers with the next one by itself.
		return
	}
	defer kubelet.close()
	link := newSocketName()
	if err = os.Symlink(rival.Socket, path.Join(p.Dir, link)); err == nil {
		defer os.Remove(path.Join(p.Dir, link))
		err = kubelet.register(ctx, rival.Resource, link)
	}
	if err != nil {
		p.Log.WithError(err).Warn("if the node now offers no GPU, restart " + rival.Name)
	}
}
