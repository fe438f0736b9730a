package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
)

// eventBurst is how often one thing is said of a container at once. After that,
// client-go lets it through every five minutes.
const eventBurst = 3

func (c *Client) startEvents(ctx context.Context) {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		BurstSize: eventBurst, LRUCacheSize: 512,
		SpamKeyFunc: func(e *corev1.Event) string {
			return string(e.InvolvedObject.UID) + e.InvolvedObject.FieldPath + e.Reason
		},
	}))
	broadcaster.StartRecordingToSink(sink{ctx, c})
	c.recorder = broadcaster.NewRecorder(c.scheme, corev1.EventSource{Component: component})
}

// Warn queues an Event about a container. It never waits: a full queue loses the Event.
func (c *Client) Warn(pod Pod, container, reason, message string) {
	c.recorder.Event(&corev1.ObjectReference{
		APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: types.UID(pod.UID),
		FieldPath: "spec.containers{" + container + "}",
	}, corev1.EventTypeWarning, reason, message)
}

// sink carries the recorder's Events to the API.
type sink struct {
	ctx    context.Context
	client *Client
}

func (s sink) Create(event *corev1.Event) (*corev1.Event, error) {
	return s.send(event, func(api *rest.RESTClient) *rest.Request { return api.Post().Body(event) })
}

func (s sink) Update(event *corev1.Event) (*corev1.Event, error) {
	return s.send(event, func(api *rest.RESTClient) *rest.Request { return api.Put().Name(event.Name).Body(event) })
}

func (s sink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return s.send(event, func(api *rest.RESTClient) *rest.Request {
		return api.Patch(types.StrategicMergePatchType).Name(event.Name).Body(patch)
	})
}

func (s sink) send(event *corev1.Event, request func(*rest.RESTClient) *rest.Request) (*corev1.Event, error) {
	stored := &corev1.Event{}
	api, err := s.client.rest()
	if err == nil {
		err = request(api).Namespace(event.Namespace).Resource("events").Do(s.ctx).Into(stored)
	}
	// An Event expires and a namespace ends, through no fault of the API or of our access.
	if !apierrors.IsNotFound(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		s.client.observe(err)
	}
	return stored, err
}
