package kube

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"
)

const nodesPath = "/api/v1/nodes"

// Node is what we read of one.
type Node struct {
	Metadata struct {
		Name, ResourceVersion string
		Labels, Annotations   map[string]string
	}
	Spec struct {
		// Taints are written back, so none of their fields may be lost.
		Taints []map[string]json.RawMessage
	}
	Status struct {
		Conditions  []Condition
		Allocatable map[string]string
	}
}

type Condition struct {
	Type       string    `json:"type"`
	Status     string    `json:"status,omitempty"`
	Reason     string    `json:"reason,omitempty"`
	Message    string    `json:"message,omitempty"`
	Heartbeat  time.Time `json:"lastHeartbeatTime,omitzero"`
	Transition time.Time `json:"lastTransitionTime,omitzero"`
	// Directive is "delete" in a patch that removes it.
	Directive string `json:"$patch,omitempty"`
}

// NodePatch changes a Node. In its maps, nil removes a key.
type NodePatch struct {
	Metadata struct {
		// ResourceVersion, if it is set, has the patch refused with ErrConflict after any other change.
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata,omitzero"`
	Spec struct {
		Taints []map[string]json.RawMessage `json:"taints"`
	} `json:"spec,omitzero"`
	// A patch that has a Status can change nothing else.
	Status struct {
		Conditions []Condition `json:"conditions"`
	} `json:"status,omitzero"`
}

var (
	ErrConflict = errors.New("the Node has changed")
	ErrNoNode   = errors.New("the Node is gone")
)

func (c *Client) PatchNode(ctx context.Context, name string, patch NodePatch) error {
	path := nodesPath + "/" + url.PathEscape(name)
	if patch.Status.Conditions != nil {
		path += "/status"
	}
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = c.send(ctx, http.MethodPatch, path, body)
	}
	switch codeOf(err) {
	case http.StatusConflict:
		return ErrConflict
	case http.StatusNotFound:
		return ErrNoNode
	}
	return c.forgetServer(err)
}

// WatchNode passes on a Node as it is and after each change, and nil when it goes. It ends when the server or ctx has it.
func (c *Client) WatchNode(ctx context.Context, name string, each func(*Node)) error {
	// Version 0 is served from the API server's cache.
	query := url.Values{"watch": {"true"}, "resourceVersion": {"0"}, "fieldSelector": {"metadata.name=" + name}}
	stream, err := c.open(ctx, http.MethodGet, nodesPath+"?"+query.Encode(), nil)
	if err != nil {
		return c.forgetServer(err)
	}
	defer stream.Close()
	limited := &io.LimitedReader{R: stream}
	for decoder := json.NewDecoder(limited); ; {
		var event struct {
			Type   string
			Object *Node
		}
		limited.N = maxAnswer
		switch err := decoder.Decode(&event); {
		case errors.Is(err, io.EOF), event.Type == "ERROR":
			return nil
		case err != nil:
			return err
		case event.Type == "DELETED":
			each(nil)
		default:
			each(event.Object)
		}
	}
}

// EachNode calls visit for all of the cluster's, until one has an error.
func (c *Client) EachNode(ctx context.Context, visit func(*Node) error) error {
	return each(ctx, c, nodesPath, url.Values{}, visit)
}
