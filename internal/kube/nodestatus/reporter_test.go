package nodestatus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/deviceplugin/offer"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
)

// world is an API server with one Node, and a daemon that reports to it.
type world struct {
	*testing.T
	mutex                   sync.Mutex
	node                    kube.Node
	version, watches        int
	writes                  int
	events                  []string
	down, watched, followed bool
	failure                 error
	wanted                  Wanted
	nodeChanged, changed    chan struct{}
	stop                    func()
}

func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

func (w *world) locked(do func()) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	do()
}

func (w *world) WatchNode(ctx context.Context, _ string, each func(*kube.Node)) (err error) {
	w.locked(func() { w.watches, w.watched = w.watches+1, true })
	defer w.locked(func() { w.watched = false })
	for {
		var node *kube.Node
		w.locked(func() {
			if w.node.Metadata.ResourceVersion = fmt.Sprint(w.version); !w.down {
				text, _ := json.Marshal(w.node)
				_ = json.Unmarshal(text, &node)
			}
		})
		if node == nil {
			return errors.New("refused")
		}
		each(node)
		select {
		case <-w.nodeChanged:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (w *world) PatchNode(_ context.Context, _ string, patch kube.NodePatch) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if version := patch.Metadata.ResourceVersion; version != "" && version != fmt.Sprint(w.version) {
		return kube.ErrConflict
	}
	merge := func(into map[string]string, changes map[string]*string) {
		for key, value := range changes {
			if delete(into, key); value != nil {
				into[key] = *value
			}
		}
	}
	merge(w.node.Metadata.Labels, patch.Metadata.Labels)
	merge(w.node.Metadata.Annotations, patch.Metadata.Annotations)
	if patch.Spec.Taints != nil {
		w.node.Spec.Taints = patch.Spec.Taints
	}
	if conditions := patch.Status.Conditions; conditions != nil {
		if w.node.Status.Conditions = conditions; conditions[0].Directive != "" {
			w.node.Status.Conditions = nil
		}
	}
	w.writes, w.version = w.writes+1, w.version+1
	signal(w.nodeChanged)
	return nil
}

func (w *world) Record(e kube.Event) {
	w.locked(func() { w.events = append(w.events, e.Node+e.Pod.Name+":"+e.Topic) })
}

func run(t *testing.T, body func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, nodeChanged: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
		w.node.Metadata.Name, w.node.Metadata.Labels, w.node.Metadata.Annotations = "node", map[string]string{}, map[string]string{}
		reporter := &Reporter{
			API: w, Node: func() string { return "node" }, Taint: "start", Pod: kube.Pod{Name: "pod", UID: "uid"}, Changed: w.changed,
			Wanted:       func() (wanted Wanted) { w.locked(func() { wanted = w.wanted }); return wanted },
			Report:       func(err error) { w.locked(func() { w.failure = err }) },
			HasSuccessor: func() bool { return w.followed },
		}
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { reporter.Run(ctx) })
		w.stop = func() { cancel(); running.Wait() }
		defer w.stop()
		body(w)
	})
}

// after makes a change, lets time pass, and requires how the Node looks then: its condition, labels and number of taints.
func (w *world) after(span time.Duration, change func(), want string) {
	w.Helper()
	w.locked(func() { change(); w.version++ })
	signal(w.nodeChanged)
	signal(w.changed)
	time.Sleep(span)
	synctest.Wait()
	w.locked(func() {
		shown := ConditionOf(&w.node)
		if got := fmt.Sprint(shown.Status, " ", shown.Reason, " ", w.node.Metadata.Labels, " ", len(w.node.Spec.Taints)); got != want {
			w.Fatalf("got %q, want %q", got, want)
		}
	})
}

func (w *world) wants(reason status.Reason, partial bool, labels ...string) func() {
	return func() {
		w.wanted = Wanted{true, status.Readiness{Reason: reason, Message: "why"}, &Labels{map[string]string{}, partial}}
		for _, label := range labels {
			key, value, _ := strings.Cut(label, "=")
			w.wanted.Labels.Values[key] = value
		}
	}
}

func (w *world) taint() {
	w.node.Spec.Taints = []map[string]json.RawMessage{{"key": []byte(`"start"`)}}
}

func TestConditionFollowsTheNodeAndAHealthyOneCostsNothing(t *testing.T) {
	run(t, func(w *world) {
		w.after(time.Hour, w.taint, "  map[] 1")
		w.after(time.Second, w.wants(status.NoModule, true), "False NoModule map[] 1")
		w.after(time.Second, w.wants(status.Starting, true), "False NoModule map[] 1")
		w.after(passingTime, func() {}, "Unknown Starting map[] 1")
		w.after(time.Second, w.wants(status.Ready, false, "a=1"), "True Ready map[a:1] 0")
		writes := w.writes
		w.after(24*time.Hour+reminderInterval/2, func() {}, "True Ready map[a:1] 0")
		// The runtime restarts.
		w.after(time.Second, w.wants(status.RuntimeNotConnected, false, "a=1"), "True Ready map[a:1] 0")
		w.after(time.Hour, w.wants(status.Ready, false, "a=1"), "True Ready map[a:1] 0")
		if w.writes != writes || w.watches != 1 {
			t.Errorf("%d writes and %d watches", w.writes-writes, w.watches)
		}
		w.after(passingTime+time.Second, w.wants(status.RuntimeNotConnected, true), "False RuntimeNotConnected map[a:1] 0")
		if want := "[node:NoModule pod:NoModule node:Ready node:RuntimeNotConnected pod:RuntimeNotConnected]"; fmt.Sprint(w.events) != want {
			t.Errorf("got the Events %v", w.events)
		}

		w.after(time.Second, w.wants(status.Ready, true), "True Ready map[a:1] 0")
		w.after(time.Hour, func() { w.down = true }, "True Ready map[a:1] 0")
		w.after(time.Hour, w.wants(status.NoUVM, true), "True Ready map[a:1] 0")
		if w.failure == nil {
			t.Error("no failure is reported")
		}
		w.after(retry.Longest, func() { w.down = false }, "False NoUVM map[a:1] 0")
		w.stop()
		w.after(0, func() {}, "Unknown PluginStopped map[a:1] 0")
	})
}

func TestSuccessorKeepsTheConditionAndANodeWithNoGPUHasNothing(t *testing.T) {
	run(t, func(w *world) {
		w.after(time.Second, w.wants(status.Ready, false, "a=1"), "True Ready map[a:1] 0")
		w.after(time.Hour, func() { w.taint(); w.wanted = Wanted{Elected: true} }, "  map[] 1")
		if w.watched || len(w.node.Metadata.Annotations) > 0 {
			t.Errorf("it is still watched, or has %v", w.node.Metadata.Annotations)
		}
		w.after(time.Second, w.wants(status.Ready, false, "a=1"), "True Ready map[a:1] 0")
		w.followed = true
		w.stop()
		w.after(0, func() {}, "True Ready map[a:1] 0")
	})
}

func TestLabelsNeverFightAnothers(t *testing.T) {
	run(t, func(w *world) {
		labels := w.node.Metadata.Labels
		labels["a"], labels["same"] = "theirs", "1"
		w.after(time.Second, w.wants(status.Ready, false, "a=1", "b=1", "c=1", "same=1"), "True Ready map[a:theirs b:1 c:1 same:1] 0")
		w.after(time.Second, func() { labels["b"] = "theirs" }, "True Ready map[a:theirs b:theirs c:1 same:1] 0")
		w.after(time.Second, w.wants(status.Ready, false, "a=2", "b=2", "d=2"), "True Ready map[a:theirs b:theirs d:2 same:1] 0")
		w.after(time.Second, func() { delete(labels, "a") }, "True Ready map[a:2 b:theirs d:2 same:1] 0")

		before := w.writes
		for range 600 {
			w.locked(func() { delete(labels, "a"); w.taint(); w.version++ })
			signal(w.nodeChanged)
			time.Sleep(time.Second)
		}
		if synctest.Wait(); w.writes-before > 30 {
			t.Errorf("%d writes in ten minutes", w.writes-before)
		}
		w.after(time.Hour, func() {
			maps.DeleteFunc(labels, func(key, _ string) bool { return key != "d" })
			labels[DiscoveryKey] = "1"
		},
			"True Ready map[d:2 nvidia.com/gfd.timestamp:1] 0")
	})
}

func TestLabelsOfOddNodes(t *testing.T) {
	t4 := discover.GPU{Model: "Tesla T4", Arch: "7.5", MemoryMiB: 15360}
	sliced := discover.GPU{Model: "NVIDIA A100", Arch: "8.0", MIGMode: true, MIG: []discover.MIGDevice{{Profile: "1g.5gb+me", MemoryMiB: 4864}}}
	for _, c := range []struct {
		gpus     []discover.GPU
		settings *offer.Settings
		want     string
	}{
		{[]discover.GPU{t4, t4}, nil, "gpu.product=Tesla-T4 gpu.count=2 gpu.family=turing gpu.memory=15360 gpu.replicas= mig.strategy="},
		{[]discover.GPU{{Model: "Tesla T4", Fault: "lost"}, t4}, nil, "gpu.count=2 gpu.memory=15360"},
		{[]discover.GPU{{Model: "Tesla T4"}}, nil, "gpu.product=Tesla-T4 gpu.memory= gpu.family= mig.capable="},
		{[]discover.GPU{{Model: "RTX (" + strings.Repeat("x", 58) + " Max-Q)", Arch: "12.0"}}, nil, "gpu.family=blackwell gpu.product=RTX-" + strings.Repeat("x", 58)},
		{[]discover.GPU{sliced, t4}, &offer.Settings{MIG: offer.Mixed}, "gpu.product=Tesla-T4 gpu.count=1 mig-1g.5gb.me.product=NVIDIA-A100-MIG-1g.5gb.me"},
		{[]discover.GPU{sliced, t4}, &offer.Settings{MIG: offer.Single}, "gpu.product=Tesla-T4 mig-1g.5gb.me.count="},
	} {
		got := Describe(&discover.Module{Version: "580.95.05", GPUs: c.gpus}, c.settings)
		for label := range strings.FieldsSeq(c.want) {
			if key, value, _ := strings.Cut(label, "="); got.Values[domain+key] != value {
				t.Errorf("want %s in %v", label, got.Values)
			}
		}
	}
}
