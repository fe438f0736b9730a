// Package kube is all that the daemon asks of the Kubernetes API: it writes Events,
// and reads a pod's restart policy and whether it is being deleted.
package kube

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"nri-nvidia-driver/internal/problem"
)

const (
	component      = "nri-nvidia-driver"
	requestTimeout = 10 * time.Second
)

// Client is safe for concurrent use.
type Client struct {
	kubeconfig string
	scheme     *runtime.Scheme
	// The generated clientset would link every API group, and double our memory.
	cached   atomic.Pointer[rest.RESTClient]
	recorder record.EventRecorder
	limiter  flowcontrol.RateLimiter
	report   func(error)
}

// Pod names a pod as the runtime knows it.
type Pod struct{ Namespace, Name, UID string }

// New sends nothing yet. It uses the pod's service account if kubeconfig is empty. report is given
// the result of reading the credentials, and of each request. Events are sent until ctx ends.
func New(ctx context.Context, kubeconfig string, report func(error)) *Client {
	// What it would say is in the errors.
	klog.SetLogger(logr.Discard())
	c := &Client{kubeconfig: kubeconfig, scheme: runtime.NewScheme(), report: report}
	// Enough to mend a full node within seconds.
	c.limiter = flowcontrol.NewTokenBucketRateLimiter(20, 50)
	utilruntime.Must(corev1.AddToScheme(c.scheme))
	c.startEvents(ctx)
	_, err := c.rest()
	c.observe(err)
	return c
}

// observe has the credentials read again after a failure, as they may come late or be mended.
func (c *Client) observe(err error) {
	if err != nil {
		c.cached.Store(nil)
	}
	fix := "run in a pod with a service account's token that may create and patch events and get pods, or set --kubeconfig"
	if c.kubeconfig != "" {
		fix = fmt.Sprintf("check that %q has a current context that reaches the server, "+
			"and a user who may create and patch events and get pods", c.kubeconfig)
	}
	c.report(problem.Wrap(err, fix))
}

func (c *Client) rest() (*rest.RESTClient, error) {
	if client := c.cached.Load(); client != nil {
		return client, nil
	}
	config, err := loadConfig(c.kubeconfig)
	if err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(c.scheme).WithoutConversion()
	config.UserAgent, config.Timeout, config.RateLimiter = component, requestTimeout, c.limiter
	client, err := rest.RESTClientFor(config)
	c.cached.Store(client)
	return client, err
}

func loadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		return rest.InClusterConfig()
	}
	return clientcmd.BuildConfigFromFlags("", kubeconfig)
}
