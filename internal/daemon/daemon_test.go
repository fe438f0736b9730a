package daemon

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/doctor"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/hosttest"
	"nri-nvidia-driver/test/fixture/nritest"
	. "nri-nvidia-driver/test/fixture/roottest"
	"nri-nvidia-driver/test/fixture/userns"
)

const spec = "/run/cdi/nri-nvidia-driver.json"

func settings(top string) *config.Config {
	cfg := config.New()
	cfg.Discover.HostRoot, cfg.Discover.NVML, cfg.CDIDir, cfg.NRISocket = top, discover.NVMLOff, "/run/cdi", "/nri.sock"
	return cfg
}

// start returns once the daemon is connected.
func start(t *testing.T, cfg *config.Config) (stop func()) {
	log, _ := test.NewNullLogger()
	ctx, cancel := context.WithCancel(t.Context())
	connected, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- Run(ctx, cfg, Process{Log: log, OnReady: sync.OnceFunc(func() { close(connected) })}) }()
	select {
	case <-connected:
	case err := <-ended:
		t.Fatal(err)
	}
	return func() {
		cancel()
		Must(t, <-ended)
	}
}

func findings(t *testing.T, cfg *config.Config) string {
	report, err := doctor.Examine(t.Context(), cfg)
	Must(t, err)
	return fmt.Sprint(report.Checks)
}

func TestDaemonServesAndHandsOverToTheNext(t *testing.T) {
	if !userns.Enter(t) {
		return
	}
	top := userns.Host(t, hosttest.Module(), hosttest.Install())
	pod, tenant := &api.PodSandbox{Name: "pod", Namespace: "team"}, &api.Container{Id: "tenant", State: api.ContainerState_CONTAINER_RUNNING, Env: []string{"NVIDIA_VISIBLE_DEVICES=0"}}
	runtime := nritest.Start(t, top+"/nri.sock", pod, nritest.Holder("early"), tenant)
	create := func() (hooks []*api.Hook, err error) {
		// As containerd does, which so waits for a plugin that is being synchronized.
		defer runtime.BlockPluginSync().Unblock()
		response, err := runtime.CreateContainer(t.Context(), &api.CreateContainerRequest{Pod: pod, Container: nritest.Holder("new")})
		return response.GetAdjust().GetHooks().GetCreateContainer(), err
	}
	specNames := func(text string) func() bool {
		return func() bool { content, _ := os.ReadFile(top + spec); return strings.Contains(string(content), text) }
	}

	first, second := settings(top), settings(top)
	second.StateDir = "/run/second"
	stopFirst := start(t, first)
	for _, want := range []string{"plugin ok it is running", "hook ok", "operator-root ok", "nri ok", `container "early"`, "--shared-gpu-namespace=team"} {
		nritest.Eventually(t, want, func() bool { return strings.Contains(findings(t, first), want) })
	}
	defer start(t, second)()
	if hooks, err := create(); err != nil || len(hooks) != 1 || !specNames(first.StateDir)() {
		t.Fatalf("with both, got %v, %v", hooks, err)
	}

	stopFirst()
	nritest.Eventually(t, "the second one's spec", specNames(second.StateDir))
	nritest.Eventually(t, "the second one's hook", func() bool {
		hooks, _ := create()
		return len(hooks) == 1 && strings.HasPrefix(hooks[0].GetPath(), second.StateDir)
	})

	Files{"sys/module/nvidia/initstate": "going"}.Write(t, top)
	nritest.Eventually(t, "the spec to go", func() bool { return !specNames("kind")() })
	_, err := create()
	WantError(t, err, "is being unloaded")
}

func TestDaemonEndsOverAStateDirectoryOfALaterRelease(t *testing.T) {
	if userns.Enter(t) {
		log, _ := test.NewNullLogger()
		top := userns.Host(t, hosttest.Module(), Files{"run/nri-nvidia-driver/format": "2"})
		WantError(t, Run(t.Context(), settings(top), Process{Log: log}), "newer release")
	}
}
