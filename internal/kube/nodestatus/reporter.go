// Package nodestatus shows a node's GPUs on its Node: the GPUReady condition, labels, and the end of a start-up taint.
//
// It watches that one Node and writes only what differs, so a healthy node costs the API server an idle watch.
// Nothing waits for it.
package nodestatus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
)

const (
	// passingTime is how long a start may take before it shows.
	passingTime = 5 * time.Second
	// echoTimeout is how long the watch may take to show the Node, or a change of ours.
	echoTimeout = 30 * time.Second
	// Events expire after an hour.
	reminderInterval = 30 * time.Minute
	farewellTimeout  = 2 * time.Second
)

var (
	retry = backoff.Policy{First: 250 * time.Millisecond, Factor: 2, Longest: 8 * time.Second}
	// A refusal lasts until somebody grants the right.
	retryRefused = backoff.Policy{First: time.Second, Factor: 2, Longest: 5 * time.Minute}

	stopped = status.Readiness{Reason: "PluginStopped", Message: "nri-nvidia-driver has stopped on this node; start it again, unless it was removed"}
	errEcho = errors.New("the watch of the Node has stalled")
)

// API is the cluster.
type API interface {
	WatchNode(ctx context.Context, name string, each func(*kube.Node)) error
	PatchNode(ctx context.Context, name string, patch kube.NodePatch) error
	Record(kube.Event)
}

// Wanted is what the Node should show.
type Wanted struct {
	// Elected is false while another daemon writes it.
	Elected bool
	status.Readiness
	// Labels is nil on a node that has no GPU for us.
	Labels *Labels
}

// Reporter keeps one Node up to date.
type Reporter struct {
	API API
	// Node returns its name, which may come late at a boot. By names this installation.
	Node      func() string
	By, Taint string
	// Pod is the zero value unless we run in one.
	Pod    kube.Pod
	Wanted func() Wanted
	// Changed is signalled when Wanted may have.
	Changed <-chan struct{}
	// HasSuccessor reports whether another daemon would take over.
	HasSuccessor func() bool
	Report       func(error)

	// last is the Node as it was last seen.
	last *kube.Node
	// passingSince is zero unless the readiness is one that may just pass.
	passingSince, remindAt time.Time
	// The limits keep a program that undoes our writes from making a loop of it.
	conditions, metadata *rate.Limiter
	failures             int
}

// Run returns when ctx ends, and then takes back a condition that nobody would keep true.
func (r *Reporter) Run(ctx context.Context) {
	r.conditions, r.metadata = rate.NewLimiter(rate.Every(passingTime), 10), rate.NewLimiter(rate.Every(time.Minute), 20)
	defer r.leave()
	for isClean := false; ctx.Err() == nil; {
		if wanted := r.Wanted(); !wanted.Elected || (isClean && wanted.Reason == "") {
			select {
			case <-r.Changed:
			case <-ctx.Done():
			}
			continue
		}
		err := r.follow(ctx)
		isClean = err == nil && r.last != nil && ConditionOf(r.last).Type == ""
		pause := retry
		if r.failures++; kube.IsRefusal(err) {
			pause = retryRefused
		}
		if err != nil && ctx.Err() == nil {
			r.Report(problem.Wrap(fmt.Errorf("cannot keep the Node's GPUReady condition and labels up to date: %w", err),
				"check --node-name, and that the API server can be reached by a user who may watch and patch nodes and patch nodes/status; or set --node-status=false"))
		}
		backoff.Sleep(ctx, pause.After(r.failures))
	}
}

// follow lasts as long as one watch. It ends that on a node that has nothing to show.
func (r *Reporter) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	name, nodes, ended := r.Node(), make(chan *kube.Node), make(chan error, 1)
	go func() {
		ended <- r.API.WatchNode(ctx, name, func(node *kube.Node) {
			select {
			case nodes <- node:
			case <-ctx.Done():
			}
		})
	}()
	// node is nil while a newer one is to come.
	var node *kube.Node
	for due := time.Now().Add(echoTimeout); ; {
		select {
		case node = <-nodes:
			r.last, due = node, time.Now().Add(echoTimeout)
		case <-r.Changed:
		case <-time.After(time.Until(due)):
			if node == nil && r.last == nil {
				return fmt.Errorf("the cluster has no Node %q", name)
			} else if node == nil {
				return errEcho
			}
		case err := <-ended:
			return err
		}
		wanted := r.Wanted()
		if !wanted.Reason.MayPass() {
			r.passingSince = time.Time{}
		} else if r.passingSince.IsZero() {
			r.passingSince = time.Now()
		}
		if node == nil {
			continue
		}
		if !wanted.Elected {
			return nil
		}
		wrote, wait, err := r.sync(ctx, node, wanted)
		switch {
		case errors.Is(err, kube.ErrConflict), errors.Is(err, kube.ErrNoNode), wrote:
			node, wait = nil, echoTimeout
		case err != nil:
			return err
		default:
			r.failures = 0
			if r.Report(nil); wanted.Reason == "" && wait == reminderInterval {
				return nil
			}
		}
		due = time.Now().Add(wait)
	}
}

// sync makes at most one write, as each is for one version of the Node. Otherwise it returns when to look again.
func (r *Reporter) sync(ctx context.Context, node *kube.Node, wanted Wanted) (wrote bool, wait time.Duration, err error) {
	wait = reminderInterval
	write := func(patch kube.NodePatch, limiter *rate.Limiter) {
		if limiter.Tokens() < 1 {
			wait = min(wait, passingTime)
		} else if err = r.API.PatchNode(ctx, node.Metadata.Name, patch); err == nil {
			wrote = limiter.Allow()
		}
	}
	if patch, needed := conditionPatch(node, wanted.Readiness, time.Now()); !needed {
		r.remind(wanted.Readiness)
	} else if left := time.Until(r.passingSince.Add(passingTime)); left > 0 {
		wait = left
	} else if write(patch, r.conditions); wrote && ConditionOf(node).Reason != string(wanted.Reason) {
		r.announce(node, wanted.Readiness)
	}
	taint := ""
	if wanted.Reason.Serves() {
		taint = r.Taint
	}
	// Before the first look at the host, it is not known to have a GPU.
	isKnown := wanted.Labels != nil || wanted.Reason == ""
	if patch, needed := metadataPatch(node, r.By, wanted.Labels, taint); needed && isKnown && !wrote && err == nil {
		write(patch, r.metadata)
	}
	return wrote, wait, err
}

func (r *Reporter) announce(node *kube.Node, now status.Readiness) {
	r.remindAt = time.Time{}
	if now.Reason.Serves() {
		r.API.Record(kube.Event{Node: node.Metadata.Name, Normal: true, Reason: "GPUReady", Topic: string(now.Reason), Message: describe(now)})
	} else if now.Reason.IsFailure() {
		r.API.Record(kube.Event{Node: node.Metadata.Name, Reason: "GPUNotReady", Topic: string(now.Reason), Message: describe(now)})
	}
}

func describe(now status.Readiness) string { return string(now.Reason) + ": " + now.Message }

// remind keeps the cause on our own pod, which may well be ready.
func (r *Reporter) remind(now status.Readiness) {
	if now.Reason.IsFailure() && r.Pod.UID != "" && !time.Now().Before(r.remindAt) {
		r.remindAt = time.Now().Add(reminderInterval - time.Minute)
		r.API.Record(kube.Event{Pod: r.Pod, Reason: "GPUNotReady", Topic: string(now.Reason), Message: describe(now)})
	}
}

// leave keeps the labels, since a restart cannot be told from a removal.
func (r *Reporter) leave() {
	if wanted := r.Wanted(); r.last == nil || !wanted.Elected || wanted.Reason == "" || r.HasSuccessor() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), farewellTimeout)
	defer cancel()
	patch, _ := conditionPatch(r.last, stopped, time.Now())
	patch.Metadata.ResourceVersion = ""
	_ = r.API.PatchNode(ctx, r.last.Metadata.Name, patch)
}
