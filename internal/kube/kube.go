// Package kube is all that the daemon asks of the Kubernetes API: it writes Events,
// and reads a pod's restart policy.
package kube

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"nri-nvidia-driver/internal/problem"
)

const (
	component      = "nri-nvidia-driver"
	requestTimeout = 10 * time.Second
)

// Client is safe for concurrent use.
type Client struct {
	// The generated clientset would link every API group, and double our memory.
	rest     *rest.RESTClient
	recorder record.EventRecorder
	observe  func(error)
}

// Pod names a pod as the runtime knows it.
type Pod struct{ Namespace, Name, UID string }

// New sends nothing yet. It uses the pod's service account if kubeconfig is empty.
// observe is given the result of each request. Events are sent until ctx ends.
func New(ctx context.Context, kubeconfig string, observe func(error)) (*Client, error) {
	// What it would say is in the errors.
	klog.SetLogger(logr.Discard())
	config, err := loadConfig(kubeconfig)
	if err != nil {
		return nil, problem.Wrap(fmt.Errorf("no access to the Kubernetes API: %w", err),
			"run in a pod that has a service account's token, or give --kubeconfig a file that works")
	}
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent, config.Timeout = component, requestTimeout
	// Enough to mend a full node within seconds.
	config.QPS, config.Burst = 20, 50
	c := &Client{observe: observe}
	if c.rest, err = rest.RESTClientFor(config); err != nil {
		return nil, problem.Wrap(fmt.Errorf("no access to the Kubernetes API: %w", err), "correct --kubeconfig")
	}
	c.startEvents(ctx, scheme)
	return c, nil
}

func loadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		return rest.InClusterConfig()
	}
	return clientcmd.BuildConfigFromFlags("", kubeconfig)
}
