// Package kube is all that we ask of the Kubernetes API: the daemon writes Events and its Node, deletes its failed pods, and reads a pod's
// restart policy and whether it is being deleted; doctor reads who else handles GPUs.
// client-go only loads the credentials, as its types would add 4 MB.
package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"nri-nvidia-driver/internal/problem"
)

const (
	component      = "nri-nvidia-driver"
	requestTimeout = 10 * time.Second
	// maxAnswer is twice what etcd stores of one object.
	maxAnswer = 3 << 20
)

type Client struct {
	kubeconfig string
	report     func(error)
	cached     atomic.Pointer[server]
	limiter    *rate.Limiter
	events     chan Event
}

type server struct {
	url    string
	client *http.Client
}

// Pod names a pod as the runtime knows it.
type Pod struct{ Namespace, Name, UID string }

// refusal is an answer of the API server that is no success.
type refusal struct {
	Code    int `json:"-"`
	Message string
}

func (r *refusal) Error() string { return cmp.Or(r.Message, http.StatusText(r.Code)) }

// codeOf is 0 unless the server has refused.
func codeOf(err error) int {
	answer, _ := errors.AsType[*refusal](err)
	return cmp.Or(answer, &refusal{}).Code
}

// IsRefusal is true of an answer that would only come again.
func IsRefusal(err error) bool {
	code := codeOf(err)
	return 0 < code && code < http.StatusTooManyRequests
}

// New sends nothing yet. It uses the pod's service account if kubeconfig is empty. report is given
// the result of reading the credentials, and of each request. Events are sent until ctx ends.
func New(ctx context.Context, kubeconfig string, report func(error)) *Client {
	// What it would say is in the errors.
	klog.SetLogger(logr.Discard())
	// The rate is enough to restart a full node's containers within seconds.
	c := &Client{kubeconfig: kubeconfig, report: report, limiter: rate.NewLimiter(20, 50), events: make(chan Event, maxQueued)}
	_, err := c.connect()
	c.observe(err)
	go c.sendEvents(ctx)
	return c
}

// forgetServer has the credentials read again after a failure, as they may come late or be corrected.
func (c *Client) forgetServer(err error) error {
	if err != nil {
		c.cached.Store(nil)
	}
	return err
}

func (c *Client) observe(err error) {
	fix := "run in a pod with a service account's token that may create and patch events and get pods, or set --kubeconfig"
	if c.kubeconfig != "" {
		fix = fmt.Sprintf("check that %q has a current context that reaches the server, "+
			"and a user who may create and patch events and get pods", c.kubeconfig)
	}
	c.report(problem.Wrap(c.forgetServer(err), fix))
}

func (c *Client) connect() (*server, error) {
	if cached := c.cached.Load(); cached != nil {
		return cached, nil
	}
	config, err := rest.InClusterConfig()
	if c.kubeconfig != "" {
		config, err = clientcmd.BuildConfigFromFlags("", c.kubeconfig)
	}
	if err != nil {
		return nil, err
	}
	config.UserAgent = component
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	connected := &server{strings.TrimSuffix(base.String(), "/"), client}
	c.cached.Store(connected)
	return connected, nil
}

// call sends a request for a namespace's resource, or with a name for one object of it.
func (c *Client) call(ctx context.Context, method, namespace, resource, name string, body []byte) ([]byte, error) {
	// The names are the runtime's text, and must not lead to another path.
	if len(rest.IsValidPathSegmentName(namespace))+len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, &refusal{Code: http.StatusNotFound}
	}
	return c.send(ctx, method, path.Join("/api/v1/namespaces", url.PathEscape(namespace), resource, url.PathEscape(name)), body)
}

func (c *Client) send(ctx context.Context, method, target string, body []byte) ([]byte, error) {
	if err := c.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer, err := c.open(ctx, method, target, body)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	return io.ReadAll(io.LimitReader(answer, maxAnswer))
}

// open returns the body of a success, which lasts as long as ctx.
func (c *Client) open(ctx context.Context, method, target string, body []byte) (io.ReadCloser, error) {
	server, err := c.connect()
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, server.url+target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		// This kind merges a list of conditions by their type.
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := server.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	refused := &refusal{Code: response.StatusCode}
	// A proxy may answer with anything.
	_ = json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(refused)
	return nil, refused
}
