package kube

import (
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
	eventBurst    = 3
	eventInterval = 5 * time.Minute
	maxRemembered = 512
	// maxMessage is what the API's newer Events allow.
	maxMessage = 1024
	// maxTries makes about two minutes.
	maxTries = 14
)

var eventRetry = backoff.Policy{First: time.Second, Factor: 2, Longest: 10 * time.Second}

// subject is what repeated Events have in common.
type subject struct {
	pod               Pod
	container, reason string
}

type event struct {
	subject
	message string
}

// series is the last Event on a subject.
type series struct {
	limiter       *rate.Limiter
	name, message string
	count         int
}

// Warn queues an Event about a container. It never waits: a full queue loses the Event.
func (c *Client) Warn(pod Pod, container, reason, message string) {
	select {
	case c.events <- event{subject{pod, container, reason}, strings.ToValidUTF8(message[:min(len(message), maxMessage)], "?")}:
	default:
	}
}

func (c *Client) sendEvents(ctx context.Context) {
	sent := map[subject]*series{}
	for {
		var e event
		select {
		case e = <-c.events:
		case <-ctx.Done():
			return
		}
		if sent[e.subject] == nil {
			if len(sent) == maxRemembered {
				clear(sent)
			}
			sent[e.subject] = &series{limiter: rate.NewLimiter(rate.Every(eventInterval), eventBurst)}
		}
		last := sent[e.subject]
		if last.message != e.message {
			last.message, last.count = e.message, 0
			last.name = fmt.Sprintf("%s.%x", strings.TrimRight(fmt.Sprintf("%.200s", e.pod.Name), ".-"), time.Now().UnixNano())
		}
		last.count++
		if last.limiter.Allow() {
			c.deliver(ctx, e, last)
		}
	}
}

// deliver tries again while the server cannot be reached or is overloaded. Any other refusal would only come again.
func (c *Client) deliver(ctx context.Context, e event, last *series) {
	for try := 1; try <= maxTries && ctx.Err() == nil; try++ {
		err := c.send(ctx, e, last)
		// A namespace ends through no fault of the API or of our access.
		if codeOf(err) == http.StatusNotFound || (err != nil && strings.Contains(err.Error(), "because it is being terminated")) {
			return
		}
		c.observe(err)
		if code := codeOf(err); err == nil || (0 < code && code < http.StatusTooManyRequests) {
			return
		}
		backoff.Sleep(ctx, eventRetry.After(try))
	}
}

// send raises the count of the last Event if that says the same and has not expired, and otherwise creates one.
func (c *Client) send(ctx context.Context, e event, last *series) error {
	type object map[string]string
	now := time.Now().UTC().Format(time.RFC3339)
	if last.count > 1 {
		patch := fmt.Appendf(nil, `{"count": %d, "lastTimestamp": %q}`, last.count, now)
		if _, err := c.call(ctx, http.MethodPatch, e.pod.Namespace, "events", last.name, patch); codeOf(err) != http.StatusNotFound {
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
		InvolvedObject: object{
			"apiVersion": "v1", "kind": "Pod", "namespace": e.pod.Namespace, "name": e.pod.Name, "uid": e.pod.UID,
			"fieldPath": "spec.containers{" + e.container + "}",
		},
		Type: "Warning", Reason: e.reason, Message: e.message, Count: last.count, First: now, Last: now,
	})
	if err == nil {
		_, err = c.call(ctx, http.MethodPost, e.pod.Namespace, "events", "", body)
	}
	if codeOf(err) == http.StatusConflict {
		// An earlier try has arrived after all.
		return nil
	}
	return err
}
