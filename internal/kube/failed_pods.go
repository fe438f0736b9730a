package kube

import (
	"context"
	"net/http"
	"net/url"
)

// DeleteFailedPods deletes those on one node that have the labels.
func (c *Client) DeleteFailedPods(ctx context.Context, namespace, labels, node string) error {
	query := url.Values{
		"labelSelector": {labels},
		"fieldSelector": {"status.phase=Failed,spec.nodeName=" + node},
	}
	_, err := c.send(ctx, http.MethodDelete, "/api/v1/namespaces/"+url.PathEscape(namespace)+"/pods?"+query.Encode(), nil)
	return c.forgetServer(err)
}
