package kube

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Prospect is what would become of a container that was killed.
type Prospect struct {
	// Obstacle says why the kubelet would not just start it again. It is empty if it would.
	Obstacle string
	// Annotations are the pod's present ones. The runtime has those of its start.
	Annotations map[string]string
}

// ErrUnknownPod may pass: the mirror of a static pod comes late.
var ErrUnknownPod = errors.New("the Kubernetes API does not know its pod")

// AfterKill reads the pod, since the runtime is not told its restart policy.
func (c *Client) AfterKill(ctx context.Context, pod Pod, container string) (Prospect, error) {
	stored, err := c.get(ctx, pod)
	if apierrors.IsNotFound(err) {
		return Prospect{}, ErrUnknownPod
	}
	if c.observe(err); err != nil {
		return Prospect{}, err
	}
	if !isPod(stored, pod.UID) {
		return Prospect{}, ErrUnknownPod
	}
	return Prospect{Obstacle: obstacle(stored, container), Annotations: stored.Annotations}, nil
}

// IsStopping reports whether a pod is being deleted. A failure is not reported, as we may lack the right by choice.
func (c *Client) IsStopping(ctx context.Context, pod Pod) (bool, error) {
	stored, err := c.get(ctx, pod)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return isPod(stored, pod.UID) && stored.DeletionTimestamp != nil, err
}

func (c *Client) get(ctx context.Context, pod Pod) (*corev1.Pod, error) {
	stored := &corev1.Pod{}
	api, err := c.rest()
	if err == nil {
		err = api.Get().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).Do(ctx).Into(stored)
	}
	return stored, err
}

// isPod allows for the mirror of a static pod, which has a UID of its own.
func isPod(pod *corev1.Pod, uid string) bool {
	return string(pod.UID) == uid || pod.Annotations[corev1.MirrorPodAnnotationKey] == uid
}

func obstacle(pod *corev1.Pod, name string) string {
	if pod.DeletionTimestamp != nil {
		return "its pod is being deleted"
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name })
	if i < 0 {
		return "the kubelet never restarts an ephemeral container"
	}
	policy := pod.Spec.RestartPolicy
	// In a Never pod, the containers that depend on this one would fail for good.
	if own := containers[i].RestartPolicy; own != nil && policy != corev1.RestartPolicyNever {
		policy = corev1.RestartPolicy(*own)
	}
	if policy != corev1.RestartPolicyAlways && policy != corev1.RestartPolicyOnFailure {
		return "its restart policy is " + string(policy)
	}
	if slices.ContainsFunc(containers[i].RestartPolicyRules, func(rule corev1.ContainerRestartRule) bool {
		return rule.Action != corev1.ContainerRestartRuleActionRestart
	}) {
		return "its restart rules may restart other containers too"
	}
	return ""
}
