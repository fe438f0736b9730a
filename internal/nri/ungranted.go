package nri

import (
	"context"
	"strings"

	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/pkg/inject"
)

// The reasons of our Events.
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
