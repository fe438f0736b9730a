package nri

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/ttrpc"
	"github.com/sirupsen/logrus/hooks/test"
	"google.golang.org/protobuf/proto"

	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
	"nri-nvidia-driver/test/fixture/nritest"
	"nri-nvidia-driver/test/fixture/roottest"
)

// node is what a plugin reads and tells, but for NRI.
type node struct {
	mutex sync.Mutex
	told  []string
	saved *SyncBackoff

	// large has the containers until a given moment.
	large    []cri.Container
	until    time.Time
	replaced bool
}

func (n *node) note(words ...string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.told = append(n.told, strings.Join(words, " "))
}

func (n *node) wasTold(what string) bool {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return slices.Contains(n.told, what)
}

func (n *node) Synchronize(containers map[missed.Container]inject.Decision) {
	for c := range containers {
		n.note("exists", c.Spec.GetId(), fmt.Sprint(c.Spec.GetEnv()))
	}
}

func (n *node) Starting(c missed.Container, decision inject.Decision) error {
	if decision.LacksDriver() {
		return errors.New("refused " + c.Spec.GetId())
	}
	return nil
}

func (n *node) Created(id string, outcome inject.Outcome)           { n.note("created", id, string(outcome)) }
func (n *node) Ended(id string)                                     { n.note("ended", id) }
func (n *node) SetSteady(bool)                                      {}
func (n *node) Warn(_ kube.Pod, container, reason, _ string)        { n.note(reason, container) }
func (n *node) Load() *SyncBackoff                                  { return n.saved }
func (n *node) Save(saved *SyncBackoff)                             { n.saved = saved }
func (*node) Config(context.Context) (cri.Config, error)            { return cri.Config{}, nil }
func (*node) Several() bool                                         { return false }
func (*node) KubeletsStartedLast() bool                             { return false }
func (*node) PodSets(_ context.Context, id, _ string) (bool, error) { return id == "by its pod", nil }

func (n *node) Live(context.Context) ([]cri.Container, error) {
	if time.Now().Before(n.until) {
		return n.large, nil
	}
	return nil, nil
}

func (n *node) Larger(ctx context.Context, _ int) ([]cri.Container, error) {
	if n.replaced {
		return n.large, nil
	}
	return n.Live(ctx)
}

func newConnector(tb testing.TB, n *node, dir string) (*Connector, *test.Hook) {
	driver := &discover.Driver{Module: discover.Module{
		UVM:     true,
		GPUs:    []discover.GPU{{Node: discover.Node{Path: "/dev/nvidia0", Major: 195}}},
		Control: []discover.Node{{Path: "/dev/nvidiactl", Major: 195, Minor: 255}},
	}}
	snapshot := inject.Snapshot{Catalog: cdi.Describe(driver, "/state/generations/1/usr", "/hook")}
	host, err := rootfs.Open(dir)
	roottest.Must(tb, err)
	tb.Cleanup(host.Close)
	quiet, _ := test.NewNullLogger()
	log, lines := test.NewNullLogger()
	no := func() bool { return false }
	taken := make(chan struct{})
	close(taken)
	plugin := New(Config{
		Policy:        func() inject.Policy { return inject.Policy{} },
		FirstSnapshot: taken,
		Snapshot:      func() inject.Snapshot { return snapshot }, PeerServes: no, LoadModules: func([]discover.ModuleName) {}, Healer: n, Runtime: n, Events: n,
		Monitor: status.NewMonitor("test", log, nil), Log: quiet,
	})
	return &Connector{Plugin: plugin, Socket: hostsocket.Socket{Host: host, Path: "/socket"}, Saved: n, OnReady: func() {}, Idle: func() error { return nil }}, lines
}

// serve runs a connector until the test ends.
func serve(t *testing.T, c *Connector) {
	var serving sync.WaitGroup
	serving.Go(func() { c.Serve(t.Context()) })
	serving.Go(func() { c.ExplainUngranted(t.Context()) })
	t.Cleanup(serving.Wait)
}

func asking(id string, values ...string) *api.Container {
	container := &api.Container{Id: id, Name: id, State: api.ContainerState_CONTAINER_RUNNING, Env: []string{"BULK=1"}}
	for _, value := range values {
		container.Env = append(container.Env, inject.VisibleDevices+"="+value)
	}
	return container
}

func TestRuntimeGetsAnswersAndTheHealerIsTold(t *testing.T) {
	n, dir, pod := &node{}, t.TempDir(), &api.PodSandbox{Namespace: "team"}
	// The healer is told of neither.
	stopped, created := nritest.Holder("stopped"), nritest.Holder("not begun")
	stopped.State, created.State = api.ContainerState_CONTAINER_STOPPED, api.ContainerState_CONTAINER_CREATED
	runtime := nritest.Start(t, dir+"/socket", pod, asking("early", "0"), stopped, created)
	c, _ := newConnector(t, n, dir)
	serve(t, c)
	nritest.Eventually(t, "the connection", func() bool { return c.Monitor.Report().Link.Connected })
	defer runtime.BlockPluginSync().Unblock()

	holder := nritest.Holder("holder")
	held := holder.Linux.Devices[0]
	held.FileMode, held.Uid, held.Gid = &api.OptionalFileMode{Value: 0o660}, api.UInt32(uint32(0)), api.UInt32(uint32(44))
	response, err := runtime.CreateContainer(t.Context(), &api.CreateContainerRequest{Pod: pod, Container: holder})
	roottest.Must(t, err)
	var nodes []string
	for _, device := range response.GetAdjust().GetLinux().GetDevices() {
		nodes = append(nodes, device.GetPath())
	}
	if !slices.Contains(nodes, "/dev///nvidiactl") || !slices.Contains(nodes, "/dev/nvidia0") {
		t.Errorf("a node must be replaced by its own name and added by another, got %v", nodes)
	}
	unknown := nritest.Holder("unknown")
	unknown.Linux.Devices[0].Minor = 7
	_, err = runtime.CreateContainer(t.Context(), &api.CreateContainerRequest{Pod: pod, Container: unknown})
	roottest.WantError(t, err, "no GPU of the loaded driver")

	start := func(container *api.Container) error {
		return runtime.StartContainer(t.Context(), &api.StartContainerRequest{Pod: pod, Container: container})
	}
	roottest.WantError(t, start(nritest.Holder("missed")), "refused missed")
	for _, container := range []*api.Container{asking("by its image", "all"), asking("none", "all", "None"), asking("twice", "all", "all"), asking("by its pod", "all")} {
		roottest.Must(t, start(container))
	}
	roottest.Must(t, runtime.RemoveContainer(t.Context(), &api.RemoveContainerRequest{Pod: pod, Container: asking("twice")}))

	want := []string{
		"GPUDriverRefused unknown", "GPUNotGranted by its pod", "GPUNotGranted twice",
		"created holder served", "ended twice", "exists early [NVIDIA_VISIBLE_DEVICES=0]",
	}
	nritest.Eventually(t, want[1], func() bool { return n.wasTold(want[1]) })
	if slices.Sort(n.told); !slices.Equal(n.told, want) {
		t.Errorf("got %q", n.told)
	}
	if skipped := c.Monitor.Report().Skipped; len(skipped) != 3 || !skipped[0].NeedsSharing {
		t.Errorf("skipped: %+v", skipped)
	}
}

func TestWeWaitForTheSocketAndForAPodThatIsStopping(t *testing.T) {
	n, dir := &node{large: []cri.Container{{PodUID: "uid", Running: true}}, until: time.Now().Add(time.Hour)}, t.TempDir()
	c, _ := newConnector(t, n, dir)
	var needed atomic.Bool
	c.CanWait = func() bool { return !needed.Load() }
	c.IsStopping = func(ctx context.Context, _ kube.Pod) (bool, error) { return true, ctx.Err() }
	serve(t, c)
	nritest.Eventually(t, "the wait", func() bool { return c.Monitor.Report().Link.Deferred })
	needed.Store(true)
	nritest.Eventually(t, "a dial", func() bool {
		return strings.Contains(c.Monitor.Report().Link.Trouble.Cause, "cannot connect to the NRI socket")
	})
	nritest.Start(t, dir+"/socket", &api.PodSandbox{})
	nritest.Eventually(t, "the connection", func() bool { return c.Monitor.Report().Link.Connected })
}

func healthz(c *Connector) string {
	recorder := httptest.NewRecorder()
	c.Monitor.Beat(status.Watcher)
	c.Monitor.Handler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/healthz", nil))
	return recorder.Body.String()
}

func TestStuckCallEndsTheSessionAndFailsTheProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := newConnector(t, &node{}, t.TempDir())
		s, release := newSession(nil), make(chan struct{})
		s.Plugin = c.Plugin
		c.Monitor.Beat(status.NRILoop)
		go s.intercept(t.Context(), nil, &ttrpc.UnaryServerInfo{FullMethod: "/Plugin/CreateContainer"}, //nolint:errcheck // it has none
			func(context.Context, func(any) error) (any, error) { <-release; return nil, nil })
		<-s.open.Done()
		err, stuck := context.Cause(s.open), healthz(c)
		close(release)
		if synctest.Wait(); stuck != "the NRI loop is stuck\n" || healthz(c) != "ok\n" {
			t.Errorf("%v: got %q, then %q", err, stuck, healthz(c))
		}
	})
}

func TestLaunchedPluginAnswersBeforeTheRuntimeGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := newConnector(t, &node{}, t.TempDir())
		s := newSession(nil)
		s.Plugin, c.FirstSnapshot = c.Plugin, make(chan struct{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := s.Synchronize(ctx, nil, nil); err != nil || ctx.Err() != nil {
			t.Errorf("got %v, and the call's time gives %v", err, ctx.Err())
		}
	})
}

func TestSlimChangesNoDecision(t *testing.T) {
	c, _ := newConnector(t, &node{}, t.TempDir())
	spec := asking("main", "all", "void")
	spec.Env = append(spec.Env, "NVIDIA_GDS=enabled", "LD_LIBRARY_PATH=/lib")
	pod := &api.PodSandbox{Namespace: "trusted", Annotations: map[string]string{
		"nvidia.cdi.k8s.io/container.main": "0", "nri-nvidia-driver/restart-missed": "false", "bulk": "1",
	}}
	policy := inject.Policy{TrustedNamespaces: []string{"trusted"}}
	whole := inject.Decide(policy, c.Snapshot(), pod, spec)
	slim([]*api.PodSandbox{pod}, []*api.Container{spec})
	got := inject.Decide(policy, c.Snapshot(), pod, spec)
	if got.Reason != inject.ReasonAnnotation || !proto.Equal(got.Adjustment, whole.Adjustment) || len(got.Notes) != len(whole.Notes) {
		t.Errorf("got %+v, want %+v", got, whole)
	}
	if len(spec.Env) != 4 || len(pod.Annotations) != 2 {
		t.Errorf("left: %v, %v", spec.Env, pod.Annotations)
	}
}

func BenchmarkSynchronize(b *testing.B) {
	for _, count := range []int{250, 2500} {
		c, _ := newConnector(b, &node{}, b.TempDir())
		c.Healer = missed.NewHealer(missed.Config{Policy: c.Policy, Snapshot: c.Snapshot, Monitor: c.Monitor})
		var containers []*api.Container
		for i := range count {
			containers = append(containers, nritest.Holder(fmt.Sprint(i)))
		}
		b.Run(fmt.Sprint("containers=", count), func(b *testing.B) {
			for b.Loop() {
				_, _ = c.Synchronize(b.Context(), []*api.PodSandbox{{}}, containers)
			}
		})
	}
}
