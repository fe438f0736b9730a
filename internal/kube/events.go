package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"nri-nvidia-driver/internal/backoff"
)

const (
	maxQueued = 1000
	// One reason is sent for a container so many times at once, and then at this interval.
	eventBurst     = 3
	eventInterval  = 5 * time.Minute
	nodeEventBurst = 30
	maxRemembered  = 512
	// maxMessage is what the API's newer Events allow.
	maxMessage = 1024
	// maxTries makes about two minutes.
	maxTries = 14
)

var eventRetry = backoff.Policy{First: time.Second, Factor: 2, Longest: 10 * time.Second}

// Event is about a Node, or else a pod and perhaps one of its containers.
type Event struct {
	Node      string
	Pod       Pod
	Container string
	// Normal is set for good news.
	Normal bool
	// Topic tells apart Events of one reason, of which only so many are sent.
	Reason, Topic, Message string
}

// object returns what it is about, and the namespace in which it is kept.
func (e Event) object() (reference map[string]string, namespace string) {
	if e.Node != "" {
		// kubectl describe looks for a Node's name as its UID, as the kubelet gives that.
		return map[string]string{"apiVersion": "v1", "kind": "Node", "name": e.Node, "uid": e.Node}, "default"
	}
	reference = map[string]string{"apiVersion": "v1", "kind": "Pod", "namespace": e.Pod.Namespace, "name": e.Pod.Name, "uid": e.Pod.UID}
	if e.Container != "" {
		reference["fieldPath"] = "spec.containers{" + e.Container + "}"
	}
	return reference, e.Pod.Namespace
}

// Clip makes a message fit the API.
func Clip(message string) string {
	return strings.ToValidUTF8(message[:min(len(message), maxMessage)], "?")
}

// series is the last Event on a subject.
type series struct {
	limiter       *rate.Limiter
	name, message string
	count         int
}

// Warn records an Event about a container.
func (c *Client) Warn(pod Pod, container, reason, message string) {
	c.Record(Event{Pod: pod, Container: container, Reason: reason, Message: message})
}

// Record queues an Event. It never waits: a full queue loses the Event.
func (c *Client) Record(e Event) {
	e.Message = Clip(e.Message)
	select {
	case c.events <- e:
	default:
	}
}

func (c *Client) sendEvents(ctx context.Context) {
	sent := map[Event]*series{}
	for {
		var e Event
		select {
		case e = <-c.events:
		case <-ctx.Done():
			return
		}
		subject := e
		if subject.Message = ""; sent[subject] == nil {
			if len(sent) == maxRemembered {
				clear(sent)
			}
			sent[subject] = &series{limiter: rate.NewLimiter(rate.Every(eventInterval), eventBurst)}
			if e.Node != "" {
				// Those tell of changes, so a lost one would leave the wrong last word.
				sent[subject].limiter = rate.NewLimiter(rate.Every(time.Minute), nodeEventBurst)
			}
		}
		last := sent[subject]
		if last.message != e.Message {
			last.message, last.count = e.Message, 0
			last.name = fmt.Sprintf("%s.%x", strings.TrimRight(fmt.Sprintf("%.200s", cmp.Or(e.Node, e.Pod.Name)), ".-"), time.Now().UnixNano())
		}
		last.count++
		if last.limiter.Allow() {
			c.deliver(ctx, e, last)
		}
	}
}

// deliver tries again while the server cannot be reached or is overloaded. Any other refusal would only come again.
func (c *Client) deliver(ctx context.Context, e Event, last *series) {
	for try := 1; try <= maxTries && ctx.Err() == nil; try++ {
		err := c.sendEvent(ctx, e, last)
		// A namespace ends through no fault of the API or of our access.
		if codeOf(err) == http.StatusNotFound || (err != nil && strings.Contains(err.Error(), "because it is being terminated")) {
			return
		}
		c.observe(err)
		if err == nil || IsRefusal(err) {
			return
		}
		backoff.Sleep(ctx, eventRetry.After(try))
	}
}

// sendEvent raises the count of the last Event if that says the same and has not expired, and otherwise creates one.
func (c *Client) sendEvent(ctx context.Context, e Event, last *series) error {
	type object map[string]string
	involved, namespace := e.object()
	kind := "Warning"
	if e.Normal {
		kind = "Normal"
	}
	now := time.Now().UTC().Format(time.RFC3339)
	if last.count > 1 {
		patch := fmt.Appendf(nil, `{"count": %d, "lastTimestamp": %q}`, last.count, now)
		if _, err := c.call(ctx, http.MethodPatch, namespace, "events", last.name, patch); codeOf(err) != http.StatusNotFound {
			return err
		}
	}
	body, err := json.Marshal(struct {
		Metadata       object `json:"metadata"`
		InvolvedObject object `json:"involvedObject"`
		Source         object `json:"source"`
		Component      string `json:"reportingComponent"`
		Type           string `json:"type"`
		Reason         string `json:"reason"`
		Message        string `json:"message"`
		Count          int    `json:"count"`
		First          string `json:"firstTimestamp"`
		Last           string `json:"lastTimestamp"`
	}{
		Metadata: object{"name": last.name}, Source: object{"component": component}, Component: component,
		InvolvedObject: involved, Type: kind, Reason: e.Reason, Message: e.Message, Count: last.count, First: now, Last: now,
	})
	if err == nil {
		_, err = c.call(ctx, http.MethodPost, namespace, "events", "", body)
	}
	if codeOf(err) == http.StatusConflict {
		// An earlier try has arrived after all.
		return nil
	}
	return err
}
