package plugin

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

func newPlugin(output io.Writer) *Plugin {
	driver := &discover.Driver{Module: discover.Module{GPUs: []discover.GPU{{Node: discover.Node{Path: "/dev/nvidia0", Major: 195}}}}}
	snapshot := inject.Snapshot{Catalog: cdi.Describe(driver, "/state/generations/1/usr", "/hook")}
	log := logrus.New()
	log.SetOutput(output)
	return New(inject.Policy{}, func() inject.Snapshot { return snapshot }, monitor.New("test"), log)
}

func holders(count int) (pods []*api.PodSandbox, containers []*api.Container) {
	for i := range count {
		id := fmt.Sprint(i)
		pods = append(pods, &api.PodSandbox{Id: id, Name: id})
		containers = append(containers, &api.Container{Id: id, PodSandboxId: id, Linux: &api.LinuxContainer{Devices: []*api.LinuxDevice{{Type: "c", Major: 195}}}})
	}
	return pods, containers
}

func metrics(t *testing.T, p *Plugin) string {
	recorder := httptest.NewRecorder()
	p.monitor.Handler().ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	return recorder.Body.String()
}

func TestBlockedLogHoldsUpNoContainer(t *testing.T) {
	reader, blocked := io.Pipe()
	defer reader.Close()
	p, stop := newPlugin(blocked), make(chan struct{})
	defer close(stop)
	go p.writeLog(stop)
	pods, containers := holders(1)
	for range logBacklog + 10 {
		if adjustment, _, err := p.CreateContainer(t.Context(), pods[0], containers[0]); adjustment == nil {
			t.Fatalf("not served: %v", err)
		}
	}
	// One more line may be with the writer.
	if page := metrics(t, p); !regexp.MustCompile(`log_lines_dropped_total (9|10)\n`).MatchString(page) {
		t.Errorf("the lost lines are not counted:\n%s", page)
	}
}

func TestServedAndStoppedContainersAreNotMissed(t *testing.T) {
	p := newPlugin(io.Discard)
	pods, containers := holders(3)
	adjustment, _, _ := p.CreateContainer(t.Context(), pods[0], containers[0])
	containers[0].Mounts, containers[1].State = adjustment.GetMounts(), api.ContainerState_CONTAINER_STOPPED
	if missed := FindMissed(p.policy, p.snapshot(), pods, containers); len(missed) != 1 || missed[0].Pod != "2" {
		t.Errorf("missed: %v", missed)
	}
}

func BenchmarkSynchronize(b *testing.B) {
	for _, count := range []int{250, 2500} {
		p := newPlugin(io.Discard)
		pods, containers := holders(count)
		b.Run(fmt.Sprint("containers=", count), func(b *testing.B) {
			for b.Loop() {
				_, _ = p.Synchronize(b.Context(), pods, containers)
			}
		})
	}
}
