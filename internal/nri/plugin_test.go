package nri

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/ttrpc"
	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

func newPlugin() *Plugin {
	driver := &discover.Driver{Module: discover.Module{
		UVM:     true,
		GPUs:    []discover.GPU{{Node: discover.Node{Path: "/dev/nvidia0", Major: 195}}},
		Control: []discover.Node{{Path: "/dev/nvidiactl", Major: 195, Minor: 255}},
	}}
	snapshot := inject.Snapshot{Catalog: cdi.Describe(driver, "/state/generations/1/usr", "/hook")}
	log, _ := test.NewNullLogger()
	log.SetLevel(logrus.ErrorLevel)
	return New(missed.New(missed.Settings{}, missed.Node{
		Snapshot: func() inject.Snapshot { return snapshot }, Monitor: monitor.New("test", nil), Log: log,
	}))
}

func holders(count int) (pods []*api.PodSandbox, containers []*api.Container) {
	for i := range count {
		id := fmt.Sprint(i)
		pods = append(pods, &api.PodSandbox{Id: id, Name: id})
		containers = append(containers, &api.Container{Id: id, PodSandboxId: id, Linux: &api.LinuxContainer{
			Devices: []*api.LinuxDevice{{Path: "/dev/nvidia0", Type: "c", Major: 195}},
		}})
	}
	return pods, containers
}

func TestNodeIsReplacedByItsOwnNameAndAddedByAnother(t *testing.T) {
	pods, containers := holders(1)
	containers[0].Linux.Devices[0].FileMode = &api.OptionalFileMode{Value: 0o660}
	adjustment, _, _ := newPlugin().CreateContainer(t.Context(), pods[0], containers[0])
	var got []string
	for _, device := range adjustment.GetLinux().GetDevices() {
		got = append(got, device.GetPath())
	}
	if want := []string{"/dev///nvidiactl", "-/dev/nvidia0", "/dev/nvidia0"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func healthz(p *Plugin) string {
	recorder := httptest.NewRecorder()
	p.healer.Monitor.Beat()
	p.healer.Monitor.Handler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/healthz", nil))
	return recorder.Body.String()
}

func TestStuckCallEndsTheSessionAndFailsTheProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, release := newSession(nil), make(chan struct{})
		s.Plugin = newPlugin()
		go s.intercept(t.Context(), nil, &ttrpc.UnaryServerInfo{FullMethod: "/Plugin/CreateContainer"}, //nolint:errcheck // it has none
			func(context.Context, func(any) error) (any, error) { <-release; return nil, nil })
		err, stuck := <-s.ended, healthz(s.Plugin)
		close(release)
		if synctest.Wait(); stuck != "the NRI loop is stuck\n" || healthz(s.Plugin) != "ok\n" {
			t.Errorf("%v: got %q, then %q", err, stuck, healthz(s.Plugin))
		}
	})
}

func TestLaunchedPluginAnswersBeforeTheRuntimeGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSession(nil)
		s.Plugin, s.ready = newPlugin(), make(chan struct{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := s.Synchronize(ctx, nil, nil); err != nil || ctx.Err() != nil {
			t.Errorf("got %v, and the call's time gives %v", err, ctx.Err())
		}
	})
}

func BenchmarkSynchronize(b *testing.B) {
	for _, count := range []int{250, 2500} {
		p := newPlugin()
		pods, containers := holders(count)
		b.Run(fmt.Sprint("containers=", count), func(b *testing.B) {
			for b.Loop() {
				_, _ = p.Synchronize(b.Context(), pods, containers)
			}
		})
	}
}
