package missed

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

// world is a node with one container, which by default is to be restarted.
type world struct {
	restart  bool
	snapshot inject.Snapshot
	pod      *api.PodSandbox
	spec     *api.Container

	found              presence.Inspection
	inspectErr, apiErr error
	blocked, slow      chan struct{}
	check              kube.RestartCheck
	ended              bool
	// duringAPI runs while the API is asked.
	duringAPI       func(*Healer)
	unsteady, noAPI bool

	mutex    sync.Mutex
	claimed  bool
	happened []string
}

func newWorld() *world {
	driver := &discover.Driver{Module: discover.Module{UVM: true, GPUs: []discover.GPU{{Node: discover.Node{Path: "/dev/nvidia0", Major: 195}}}}}
	driver.Root = "/driver"
	driver.Libraries = []discover.File{{Name: "libnvidia-ml.so.1", Source: "/driver/lib/libnvidia-ml.so.1.0"}}
	return &world{
		restart:  true,
		snapshot: inject.Snapshot{Catalog: cdi.Describe(driver, "/state/generations/1/usr", "/hook")},
		pod:      &api.PodSandbox{Id: "pod", Name: "pod", Namespace: "team"},
		spec: &api.Container{
			Id: "id", PodSandboxId: "pod", Name: "main", State: api.ContainerState_CONTAINER_RUNNING,
			Linux: &api.LinuxContainer{Devices: []*api.LinuxDevice{{Type: "c", Major: 195}}},
		},
		found: presence.Inspection{Started: time.Now().Add(-time.Minute)},
	}
}

// byVariable takes the container's GPU away, and leaves it what an image may have.
func (w *world) byVariable(namespace string, values ...string) {
	w.spec.Linux, w.pod.Namespace = nil, namespace
	for _, value := range values {
		w.spec.Env = append(w.spec.Env, inject.VisibleDevices+"="+value)
	}
}

// privileged has the GPU's node only as it has every other.
func (w *world) privileged(value string) {
	w.spec.Linux.Resources = &api.LinuxResources{Devices: []*api.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}}
	w.spec.Env = []string{inject.VisibleDevices + "=" + value}
}

func (w *world) servedOptionally(value string) {
	w.privileged(value)
	w.spec.Hooks = inject.Decide(inject.Policy{}, w.snapshot, w.pod, w.spec).Adjustment.GetHooks()
}

func (w *world) optIn() {
	w.pod.Annotations, w.check.Annotations = optOut("true"), optOut("true")
}

func (w *world) note(what string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.happened = append(w.happened, what)
}

func (w *world) Inspect(presence.Target) (presence.Inspection, error) {
	if w.blocked != nil {
		w.note("look")
		<-w.blocked
	}
	if w.slow != nil {
		<-w.slow
	}
	return w.found, w.inspectErr
}

func (w *world) Kill(_ context.Context, _ string, approve func() error) error {
	err := approve()
	if err == nil {
		w.note("kill")
	}
	return err
}

func (w *world) HasEnded(context.Context, string) bool { return w.ended }

func (w *world) ClaimRestart(string, string) (first bool, err error) {
	first, w.claimed = !w.claimed, true
	return first, nil
}

func (w *world) Warn(_ kube.Pod, _, reason, _ string) { w.note(reason) }

// play returns what has happened a minute after some calls, and why the container is still missed.
func play(t *testing.T, change func(*world), calls func(*world, *Healer)) (summary string) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		change(w)
		log, _ := test.NewNullLogger()
		h := NewHealer(Config{
			LoadModules: func([]discover.ModuleName) {},
			Restart:     w.restart, MaxAge: 10 * time.Minute, StateDir: "/state",
			Policy: func() inject.Policy {
				return inject.Policy{TrustedNamespaces: []string{"trusted"}, SharedGPUNamespaces: []string{"shared"}}
			},
			Snapshot:  func() inject.Snapshot { return w.snapshot },
			Processes: w, Runtime: w, ClaimRestart: w.ClaimRestart, Monitor: status.NewMonitor("test", log, nil), Log: log,
		})
		if !w.noAPI {
			h.Events = w
			h.CheckRestart = func(context.Context, kube.Pod, string) (kube.RestartCheck, error) {
				if w.duringAPI != nil {
					w.duringAPI(h)
				}
				return w.check, w.apiErr
			}
		}
		h.SetSteady(!w.unsteady)
		calls(w, h)
		go h.Run(t.Context())
		time.Sleep(time.Minute)
		synctest.Wait()
		for _, missed := range h.Monitor.Report().Missed {
			w.note("missed: " + missed.Why)
		}
		if summary = strings.Join(w.happened, ", "); w.blocked != nil {
			close(w.blocked)
		}
	})
	return summary
}

func requireSummary(t *testing.T, name, got, want string) {
	t.Helper()
	if prefix, open := strings.CutSuffix(want, "…"); got != want && (!open || !strings.HasPrefix(got, prefix)) {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

var errTest = errors.New("it failed")

func (w *world) container() Container { return Container{w.pod, w.spec} }

func start(w *world, h *Healer) {
	if err := h.Starting(w.container(), h.decide(w.container())); err != nil {
		w.note(fmt.Sprintf("%.25s", err))
		h.Ended(w.spec.GetId())
	}
}
