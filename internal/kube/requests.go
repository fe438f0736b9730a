package kube

import (
	"context"
	"slices"
	"strings"
)

// Requests is what a pod's spec says of GPUs.
type Requests struct {
	// GPU is set if any of its containers requests what may be one.
	GPU bool
	// Last is the container that starts last.
	Last string
}

// ReadRequests returns the zero value after a failure. That is not reported, as we may lack the right by choice.
func (c *Client) ReadRequests(ctx context.Context, pod Pod) (requests Requests) {
	stored, err := c.get(ctx, pod)
	if err != nil {
		return Requests{}
	}
	requests.GPU = len(stored.Spec.ResourceClaims) > 0
	for _, container := range slices.Concat(stored.Spec.InitContainers, stored.Spec.Containers) {
		requests.Last = container.Name
		for resource := range container.Resources.Limits {
			// GPUs go by many names, and each has a domain.
			requests.GPU = requests.GPU || strings.Contains(resource, "/")
		}
	}
	return requests
}
