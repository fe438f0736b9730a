package nri

import (
	"context"
	"maps"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/inject"
)

const (
	reasonIncomplete = "GPUDriverIncomplete"
	reasonNotGranted = "GPUNotGranted"
)

const maxUngranted = 256

const notEntitled = "This container gets no GPU from nri-nvidia-driver, as " + inject.VisibleDevices +
	" or an annotation alone grants none. " +
	"Request the resource nvidia.com/gpu. If it does, have the device plugin pass device nodes (compatWithCPUManager). " +
	"Otherwise nri-nvidia-driver doctor, on its node, names the setting that would serve it"

// ungranted is a container that got nothing, and whose variable may be only its image's.
type ungranted struct {
	missed.Container
	message string
}

// noteUngranted tells a pod that asked for a GPU why it gets none.
func (p *Plugin) noteUngranted(c missed.Container, decision inject.Decision) {
	message := notEntitled
	if decision.Outcome() == inject.OutcomeUnserved {
		message = "This container gets no GPU driver. It is " + strings.Join(decision.Notes, ". ")
	} else if decision.Reason != inject.ReasonNotEntitled {
		return
	}
	switch {
	case p.Events == nil, decision.Declines && p.Snapshot().Catalog == nil:
	case decision.PodAsks:
		c.Warn(p.Events, reasonNotGranted, message)
	default:
		select {
		case p.ungranted <- ungranted{c, message}:
		default:
		}
	}
}

// ExplainUngranted asks CRI whose variable it is until ctx ends, so that an image's costs the API nothing.
// NRI would have to tell the two apart to retire this.
func (p *Plugin) ExplainUngranted(ctx context.Context) {
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case u := <-p.ungranted:
			sets, err := p.Runtime.PodSets(ctx, u.Spec.GetId(), inject.VisibleDevices)
			if sets {
				u.Warn(p.Events, reasonNotGranted, u.message)
			} else if err != nil && !failing {
				p.Log.WithFields(u.Names().Fields()).WithError(err).Warn("cannot tell whether the pod or its image asks for a GPU")
			}
			failing = err != nil
		}
	}
}

// noteSkipped keeps a container for doctor if another setting would have served it. It finds
// the narrowest by deciding again with each. Like showSkipped, it needs the mutex.
func (p *Plugin) noteSkipped(c missed.Container, reason inject.Reason) (kept bool) {
	skipped := status.Skipped{Names: c.Names(), ID: c.Spec.GetId(), PID: c.Spec.GetPid()}
	policy := p.Policy()
	if reason == inject.ReasonRuntimeHandler {
		skipped.Handler = c.Pod.GetRuntimeHandler()
		policy.ServedHandlers = []string{skipped.Handler}
		reason = inject.Decide(policy, p.Snapshot(), c.Pod, c.Spec).Reason
	}
	if reason == inject.ReasonNotEntitled {
		policy.SharedGPUNamespaces = []string{skipped.Namespace}
		skipped.NeedsTrust = inject.Decide(policy, p.Snapshot(), c.Pod, c.Spec).Reason == inject.ReasonNotEntitled
		skipped.NeedsSharing = !skipped.NeedsTrust
	} else if skipped.Handler == "" || reason == inject.ReasonNoRequest || reason == inject.ReasonVoid {
		return false
	}
	p.skipped[skipped.ID] = skipped
	return true
}

func (p *Plugin) forgetSkipped(id string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if _, listed := p.skipped[id]; listed {
		delete(p.skipped, id)
		p.showSkipped()
	}
}

func (p *Plugin) showSkipped() { p.Monitor.SetSkipped(slices.Collect(maps.Values(p.skipped))) }
