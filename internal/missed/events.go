package missed

import (
	"context"
	"strings"

	"nri-nvidia-driver/pkg/inject"
)

// The reasons of our Events.
const (
	reasonRefused    = "GPUDriverRefused"
	reasonMissed     = "GPUDriverMissed"
	reasonRestarted  = "GPUDriverRestarted"
	reasonIncomplete = "GPUDriverIncomplete"
	reasonNotGranted = "GPUNotGranted"
)

const (
	maxUngranted = 256
	// maxMessage is what the API's newer Events allow.
	maxMessage = 1024
)

func (h *Healer) warn(c container, reason, message string) {
	if h.API != nil {
		h.API.Warn(c.kubePod(), c.spec.GetName(), reason, strings.ToValidUTF8(message[:min(len(message), maxMessage)], "?"))
	}
}

// ungranted is a container that got nothing, and whose variable may be only its image's.
type ungranted struct {
	container
	message string
}

const notEntitled = "This container gets no GPU from nri-nvidia-driver, as " + visibleVariable +
	" or an annotation alone grants none. " +
	"Request the resource nvidia.com/gpu. If it does, have the device plugin pass device nodes (compatWithCPUManager). " +
	"Otherwise nri-nvidia-driver doctor, on its node, names the setting that would serve it"

// noteUngranted tells a pod that asked for a GPU why it gets none.
func (h *Healer) noteUngranted(c container, decision inject.Decision) {
	message := notEntitled
	if decision.Outcome() == inject.OutcomeUnserved {
		message = "This container gets no GPU driver. It is " + strings.Join(decision.Notes, ". ")
	} else if decision.Reason != inject.ReasonNotEntitled {
		return
	}
	value, count := c.variable(visibleVariable)
	switch value = strings.ToLower(strings.TrimSpace(value)); {
	case h.API == nil:
	case c.pod.GetAnnotations()[requestAnnotation+c.spec.GetName()] != "":
		h.warn(c, reasonNotGranted, message)
	case decision.Declines && h.Snapshot().Catalog == nil:
	case value == "all" && count == 1:
		// CUDA images have just this, and NRI does not show whose it is.
		select {
		case h.ungranted <- ungranted{c, message}:
		default:
		}
	default:
		h.warn(c, reasonNotGranted, message)
	}
}

// explainUngranted asks the runtime, so that an image's variable costs the API nothing.
func (h *Healer) explainUngranted(ctx context.Context) {
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case u := <-h.ungranted:
			sets, err := h.Runtime.PodSets(ctx, u.spec.GetId(), visibleVariable)
			if sets {
				h.warn(u.container, reasonNotGranted, u.message)
			} else if err != nil && !failing {
				h.Log.WithFields(u.fields()).WithError(err).Warn("cannot tell whether the pod or its image asks for a GPU")
			}
			failing = err != nil
		}
	}
}
