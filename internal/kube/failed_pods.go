package kube

import (
	"context"
	"net/http"
	"net/url"
)

// DeleteFailedPods deletes those of the chart's DaemonSet on one node.
func (c *Client) DeleteFailedPods(ctx context.Context, namespace, node string) error {
	query := url.Values{
		"labelSelector": {"app.kubernetes.io/name=" + component},
		"fieldSelector": {"status.phase=Failed,spec.nodeName=" + node},
	}
	_, err := c.send(ctx, http.MethodDelete, "/api/v1/namespaces/"+url.PathEscape(namespace)+"/pods?"+query.Encode(), nil)
	return c.forgetServer(err)
}
