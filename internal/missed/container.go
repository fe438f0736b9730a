package missed

import (
	"strings"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/inject"
)

// restartAnnotation lets a pod say whether its missed containers may be refused or killed.
const restartAnnotation = "nri-nvidia-driver/restart-missed"

const (
	ReasonRefused   = "GPUDriverRefused"
	reasonMissed    = "GPUDriverMissed"
	reasonRestarted = "GPUDriverRestarted"
)

const (
	optedOut    = "its pod has the annotation " + restartAnnotation + ` with a value other than "true", or had at its start`
	notAllotted = "nobody allotted it a GPU, and its pod lacks the annotation " + restartAnnotation + "=true"
)

// Container is one as NRI describes it.
type Container struct {
	Pod  *api.PodSandbox
	Spec *api.Container
}

type Events interface {
	Warn(pod kube.Pod, container, reason, message string)
}

func (c Container) Names() status.Names {
	return status.Names{Namespace: c.Pod.GetNamespace(), Pod: c.Pod.GetName(), Container: c.Spec.GetName()}
}

// Warn writes an Event on its pod, unless events is nil.
func (c Container) Warn(events Events, reason, message string) {
	if events != nil {
		events.Warn(c.kubePod(), c.Spec.GetName(), reason, message)
	}
}

func (c Container) kubePod() kube.Pod {
	return kube.Pod{Namespace: c.Pod.GetNamespace(), Name: c.Pod.GetName(), UID: c.Pod.GetUid()}
}

// slot is shared by a container and those that the kubelet makes to replace it.
type slot struct{ podUID, name string }

func (c Container) slot() slot { return slot{c.Pod.GetUid(), c.Spec.GetName()} }

// exemption returns why a missed container must be neither refused nor killed, or "". An inspection
// cannot prove that it does no useful work, so that takes an allotment or its pod's word.
func exemption(decision inject.Decision, annotations map[string]string) string {
	switch value, given := annotations[restartAnnotation]; {
	case strings.EqualFold(strings.TrimSpace(value), "true"):
		return ""
	case given:
		return optedOut
	case !decision.Allotted:
		return notAllotted
	}
	return ""
}
