package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
)

// RestartCheck is what would become of a container that was killed.
type RestartCheck struct {
	// Obstacle says why the kubelet would not just start it again. It is empty if it would.
	Obstacle string
	// Annotations are the pod's present ones. The runtime has those of its start.
	Annotations map[string]string
}

// ErrUnknownPod may pass: the mirror of a static pod comes late.
var ErrUnknownPod = errors.New("the Kubernetes API does not know its pod")

// storedPod is what we read of one.
type storedPod struct {
	Metadata struct {
		UID, DeletionTimestamp string
		Annotations            map[string]string
	}
	Spec struct {
		RestartPolicy              string
		ResourceClaims             []struct{ Name string }
		InitContainers, Containers []struct {
			Name, RestartPolicy string
			RestartPolicyRules  []struct{ Action string }
			Resources           struct{ Limits map[string]string }
		}
	}
}

// CheckRestart reads the pod, since the runtime is not told its restart policy.
func (c *Client) CheckRestart(ctx context.Context, pod Pod, container string) (RestartCheck, error) {
	stored, err := c.get(ctx, pod)
	if !errors.Is(err, ErrUnknownPod) {
		c.observe(err)
	}
	return RestartCheck{Obstacle: stored.obstacle(container), Annotations: stored.Metadata.Annotations}, err
}

// IsStopping reports whether a pod is being deleted. A failure is not reported, as we may lack the right by choice.
func (c *Client) IsStopping(ctx context.Context, pod Pod) (bool, error) {
	stored, err := c.get(ctx, pod)
	if errors.Is(err, ErrUnknownPod) {
		return false, nil
	}
	return stored.Metadata.DeletionTimestamp != "", err
}

func (c *Client) get(ctx context.Context, pod Pod) (stored storedPod, err error) {
	answer, err := c.call(ctx, http.MethodGet, pod.Namespace, "pods", pod.Name, nil)
	if err == nil {
		err = json.Unmarshal(answer, &stored)
	}
	// The mirror of a static pod has a UID of its own.
	isOther := stored.Metadata.UID != pod.UID && stored.Metadata.Annotations["kubernetes.io/config.mirror"] != pod.UID
	if codeOf(err) == http.StatusNotFound || (err == nil && isOther) {
		err = ErrUnknownPod
	}
	return stored, err
}

func (pod storedPod) obstacle(name string) string {
	if pod.Metadata.DeletionTimestamp != "" {
		return "its pod is being deleted"
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if container.Name != name {
			continue
		}
		// In a Never pod, the containers that depend on this one would fail for good.
		for _, policy := range []string{pod.Spec.RestartPolicy, cmp.Or(container.RestartPolicy, pod.Spec.RestartPolicy)} {
			if policy != "Always" && policy != "OnFailure" {
				return "its restart policy is " + policy
			}
		}
		for _, rule := range container.RestartPolicyRules {
			if rule.Action != "Restart" {
				return "its restart rules may restart other containers too"
			}
		}
		return ""
	}
	return "the kubelet never restarts an ephemeral container"
}
