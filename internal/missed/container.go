package missed

import (
	"maps"
	"strings"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/inject"
)

const (
	// restartAnnotation lets a pod say whether its missed containers may be refused or killed.
	restartAnnotation = "nri-nvidia-driver/restart-missed"

	requestAnnotation   = "nvidia.cdi.k8s.io/container."
	visibleVariable     = "NVIDIA_VISIBLE_DEVICES"
	libraryPathVariable = "LD_LIBRARY_PATH"
)

const (
	optedOut    = "its pod has the annotation " + restartAnnotation + ` with a value other than "true", or had at its start`
	notAllotted = "nobody allotted it a GPU, and its pod lacks the annotation " + restartAnnotation + "=true"
)

// container is one as NRI describes it.
type container struct {
	pod  *api.PodSandbox
	spec *api.Container
}

func (c container) names() status.Names {
	return status.Names{Namespace: c.pod.GetNamespace(), Pod: c.pod.GetName(), Container: c.spec.GetName()}
}

// place is shared by a container and those that the kubelet makes in its stead.
type place struct{ podUID, name string }

func (c container) place() place { return place{c.pod.GetUid(), c.spec.GetName()} }

func (c container) kubePod() kube.Pod {
	return kube.Pod{Namespace: c.pod.GetNamespace(), Name: c.pod.GetName(), UID: c.pod.GetUid()}
}

func (c container) fields() logrus.Fields {
	return logrus.Fields{"namespace": c.pod.GetNamespace(), "pod": c.pod.GetName(), "container": c.spec.GetName()}
}

// variable returns the value that counts, and how often it is set.
func (c container) variable(name string) (last string, count int) {
	for _, variable := range c.spec.GetEnv() {
		if key, value, _ := strings.Cut(variable, "="); key == name {
			last, count = value, count+1
		}
	}
	return last, count
}

// spares returns why a missed container must be neither refused nor killed, or "". Looking into one cannot
// prove that it does no useful work, so that takes an allotment or its pod's word.
func spares(decision inject.Decision, annotations map[string]string) string {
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

// Slim drops what no decision reads, as a container may have megabytes of it.
func Slim(pods []*api.PodSandbox, specs []*api.Container) {
	for _, pod := range pods {
		slimPod(pod)
	}
	for _, spec := range specs {
		slimSpec(spec)
	}
}

func slimSpec(spec *api.Container) {
	var env []string
	for _, variable := range spec.GetEnv() {
		if strings.HasPrefix(variable, "NVIDIA_") || strings.HasPrefix(variable, libraryPathVariable+"=") {
			env = append(env, variable)
		}
	}
	spec.Env, spec.Args, spec.Labels, spec.Annotations = env, nil, nil, nil
}

func slimPod(pod *api.PodSandbox) {
	maps.DeleteFunc(pod.GetAnnotations(), func(key, _ string) bool { return !strings.Contains(key, "nvidia") })
	clear(pod.GetLabels())
}
