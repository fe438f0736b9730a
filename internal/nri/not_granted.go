package nri

// What a pod is told when it gets no GPU.

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/inject"
)

const (
	reasonNotGranted = "GPUNotGranted"
	maxUngranted     = 256
)

const (
	noGPU      = "This container gets no GPU from nri-nvidia-driver, as "
	requestOne = "Request the resource nvidia.com/gpu. If it does, have the device plugin pass device nodes (compatWithCPUManager). "

	notEntitled = noGPU + inject.VisibleDevices + " or an annotation alone grants none. " + requestOne +
		"Otherwise nri-nvidia-driver doctor, on its node, names the setting that would serve it"
	classAlone = noGPU + "its RuntimeClass alone grants none. " + requestOne +
		"Or an administrator adds %q to runtimeClassNamespaces (--runtime-class-namespace), where the class grants GPUs as it did under NVIDIA's toolkit"
	handlerNotServed = noGPU + "its runtime handler is taken for NVIDIA's runtime, though on this node it is plain runc. " +
		"An administrator must add %q to serveHandlers (--serve-handler)"
	controlOnly  = noGPU + status.ControlOnlyCause + ". To cure that, " + status.ControlOnlyFix
	devicePlugin = noGPU + status.DevicePluginCause + ". To cure that, " + status.DevicePluginFix
	asksForNone  = "This pod names NVIDIA's RuntimeClass, but none of its containers asks for a GPU, so it gets none. " +
		"Request the resource nvidia.com/gpu"
)

// ungranted is a container that got nothing, and whose pod may not have asked.
type ungranted struct {
	missed.Container
	message string
	// isDue reports whether the pod is to get the message. It is too slow for a callback.
	isDue func(context.Context, missed.Container) (bool, error)
}

// noteUngranted tells a pod that asked for a GPU why it gets none. remedy may be nil.
func (p *Plugin) noteUngranted(c missed.Container, decision inject.Decision, remedy *status.Skipped) {
	if p.Events == nil || (decision.Declines && p.Snapshot().Catalog == nil) {
		return
	}
	u := ungranted{c, notEntitled, p.podSetsVariable}
	if decision.NamesClass {
		u.isDue = p.podRequestsNone
	}
	switch {
	case decision.Outcome() == inject.OutcomeUnserved:
		u.message = "This container gets no GPU driver. It is " + strings.Join(decision.Notes, ". ")
	case decision.Reason == inject.ReasonNoRequest && decision.NamesClass:
		p.queue(ungranted{c, asksForNone, p.podAsksForNone})
		return
	case remedy == nil:
		return
	case remedy.Handler != "":
		if !decision.NamesClass || p.runtimeConfig.Load().Handlers[remedy.Handler].Kind != cri.Plain {
			return
		}
		u.message = fmt.Sprintf(handlerNotServed, remedy.Handler)
	case remedy.DevicePlugin:
		c.Warn(p.Events, reasonNotGranted, devicePlugin)
		return
	case remedy.ControlOnly:
		u.message = controlOnly
	case remedy.NeedsClass:
		u.message = fmt.Sprintf(classAlone, remedy.Namespace)
	}
	if decision.PodAsks || decision.ControlOnly {
		c.Warn(p.Events, reasonNotGranted, u.message)
	} else {
		p.queue(u)
	}
}

func (p *Plugin) queue(u ungranted) {
	select {
	case p.ungranted <- u:
	default:
	}
}

// podSetsVariable asks CRI, so that an image's variable costs the API nothing. NRI would have to tell the two apart to retire this.
func (p *Plugin) podSetsVariable(ctx context.Context, c missed.Container) (bool, error) {
	return p.Runtime.PodSets(ctx, c.Spec.GetId(), inject.VisibleDevices)
}

// podAsksForNone is false of a sidecar whose pod has a GPU, or has been told why not.
func (p *Plugin) podAsksForNone(ctx context.Context, c missed.Container) (bool, error) {
	p.mutex.Lock()
	another := slices.Contains(slices.Collect(maps.Values(p.askers)), c.Pod.GetUid())
	p.mutex.Unlock()
	return !another && p.ReadRequests(ctx, c.KubePod()) == kube.Requests{Last: c.Spec.GetName()}, nil
}

// podRequestsNone is false where the GPU is another container's, and this one only shares its image.
func (p *Plugin) podRequestsNone(ctx context.Context, c missed.Container) (bool, error) {
	return !p.ReadRequests(ctx, c.KubePod()).GPU, nil
}

// ExplainUngranted sends the Events that take a look first, until ctx ends.
func (p *Plugin) ExplainUngranted(ctx context.Context) {
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case u := <-p.ungranted:
			due, err := u.isDue(ctx, u.Container)
			if due {
				u.Warn(p.Events, reasonNotGranted, u.message)
			} else if err != nil && !failing {
				p.Log.WithFields(u.Names().Fields()).WithError(err).Warn("cannot tell whether the pod or its image asks for a GPU")
			}
			failing = err != nil
		}
	}
}
