package deviceplugin

import (
	"context"
	"maps"
	"os"
	"path"
	"slices"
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
	last   kubelet.Rival
	seen   time.Time
	gaveUp time.Time
	// displaced are the resources that we had until then.
	displaced []string
}

// yieldToRivals says who has the GPUs, or returns nil if we may.
func (p *Plugin) yieldToRivals(ctx context.Context) error {
	r, rivals := &p.rivalry, p.Kubelet.Rivals()
	if len(rivals) > 0 {
		r.last, r.seen = rivals[0], time.Now()
	} else if time.Since(r.seen) > rivalsGrace {
		return nil
	}
	if len(p.endpoints) > 0 {
		r.displaced, r.gaveUp = slices.Collect(maps.Keys(p.endpoints)), time.Now()
	}
	p.withdraw()
	if time.Since(r.gaveUp) > rivalsStart {
		for _, rival := range rivals {
			if slices.Contains(r.displaced, rival.Resource) {
				p.reinstate(ctx, rival)
			}
		}
		r.displaced = nil
	}
	return &problem.Error{
		Cause: r.last.Name + " hands out this node's GPUs, so we offer none",
		Fix:   "remove it, and we take over 10 s later; or set --device-plugin=false",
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
