package kube

// What doctor reads of the cluster's other GPU software.

import (
	"context"
	"net/http"
	"net/url"
)

// ClusterPolicy has the GPU Operator's settings. Its chart writes each of these, so none needs a default.
type ClusterPolicy struct {
	Metadata struct{ Labels, Annotations map[string]string }
	Spec     struct {
		Driver   struct{ Enabled, UsePrecompiled, UseNvidiaDriverCRD bool }
		Toolkit  struct{ Enabled bool }
		CDI      struct{ NRIPluginEnabled bool }
		Operator struct{ RuntimeClass string }
	}
	Status struct{ Namespace string }
}

type RuntimeClass struct {
	Handler    string
	Scheduling struct{ NodeSelector map[string]string }
}

// ClusterPolicy returns nil if there is none.
func (c *Client) ClusterPolicy(ctx context.Context) (policy *ClusterPolicy, err error) {
	err = each(ctx, c, "/apis/nvidia.com/v1/clusterpolicies", url.Values{}, func(found *ClusterPolicy) error {
		// The operator ignores all but one, and gives only that a namespace.
		if policy == nil || found.Status.Namespace != "" {
			policy = found
		}
		return nil
	})
	return policy, unlessAbsent(err)
}

// RunsAnywhere reports whether a DaemonSet has a pod that is ready.
func (c *Client) RunsAnywhere(ctx context.Context, namespace, name string) (bool, error) {
	daemonSet, err := read[struct{ Status struct{ NumberReady int } }](ctx, c,
		"/apis/apps/v1/namespaces/"+url.PathEscape(namespace)+"/daemonsets/"+url.PathEscape(name))
	return daemonSet.Status.NumberReady > 0, err
}

// RuntimeClass has no handler if there is none of that name.
func (c *Client) RuntimeClass(ctx context.Context, name string) (RuntimeClass, error) {
	return read[RuntimeClass](ctx, c, "/apis/node.k8s.io/v1/runtimeclasses/"+url.PathEscape(name))
}

// DRANodes returns those on which a DRA driver lists devices.
func (c *Client) DRANodes(ctx context.Context, driver string) (map[string]bool, error) {
	type resourceSlice struct{ Spec struct{ NodeName string } }
	nodes := map[string]bool{}
	// Kubernetes 1.32 and 1.33 have only the second.
	for _, version := range []string{"v1", "v1beta1"} {
		err := each(ctx, c, "/apis/resource.k8s.io/"+version+"/resourceslices", url.Values{"fieldSelector": {"spec.driver=" + driver}},
			func(slice *resourceSlice) error { nodes[slice.Spec.NodeName] = true; return nil })
		if codeOf(err) != http.StatusNotFound {
			return nodes, err
		}
	}
	return nodes, nil
}
