package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/sirupsen/logrus/hooks/test"
	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/kube/deviceplugin/offer"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/kubelettest"
	"nri-nvidia-driver/test/fixture/nritest"
	"nri-nvidia-driver/test/fixture/roottest"
)

const uuid = "GPU-edfee158-11c1-52b8-0517-92f30e7fac88"

var (
	serving  = &plan.Outcome{Allots: true, Module: &discover.Module{GPUs: []discover.GPU{{UUID: uuid}}}}
	unloaded = &plan.Outcome{Allots: true, Unallottable: discover.ErrNoModule}
	withCDI  = runtime{CDIDirs: []string{"/run/cdi"}}
)

type runtime cri.Config

func (r runtime) Config(context.Context) (cri.Config, error) { return cri.Config(r), nil }
func (runtime) Sockets() []hostsocket.Identity               { return nil }

type host struct {
	*testing.T
	*kubelettest.Kubelet
	top string
}

func newHost(t *testing.T) *host {
	t.Parallel()
	// A test's own directory is too long for a socket's address.
	top, err := os.MkdirTemp("", "")
	roottest.Must(t, errors.Join(err, kubelettest.WriteCheckpoint(top)))
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	h := &host{T: t, top: top}
	h.startKubelet()
	return h
}

func (h *host) startKubelet() {
	var err error
	h.Kubelet, err = kubelettest.Start(h.top)
	roottest.Must(h, err)
	h.Cleanup(h.Stop)
}

// start returns the plugin, and a function that ends its Run.
func (h *host) start(runtime runtime, outcome *plan.Outcome) (*Plugin, func()) {
	root, err := rootfs.Open(h.top)
	roottest.Must(h, err)
	log, _ := test.NewNullLogger()
	p := New(Config{
		Settings: func() offer.Settings { return offer.Settings{} },
		Kubelet:  kubelet.Kubelet{Host: root}, Dir: h.top + kubelet.PluginDir, Runtime: runtime, CDIDir: "/var/run/cdi",
		LoadModules: func([]discover.ModuleName) {}, Monitor: status.NewMonitor("test", log, nil), Log: log,
	})
	p.Follow(outcome)
	ctx, cancel := context.WithCancel(h.Context())
	var running sync.WaitGroup
	running.Go(func() { p.Run(ctx) })
	h.Cleanup(func() { running.Wait(); p.HandOver(nil); root.Close() })
	return p, func() { cancel(); running.Wait() }
}

func (h *host) awaitHealthy(want ...string) {
	h.Helper()
	nritest.Eventually(h.T, fmt.Sprint("the kubelet to have ", want), func() bool {
		healthy, _ := h.Healthy()
		got, registered := healthy[kubelet.GPUResource]
		return registered && fmt.Sprint(got) == fmt.Sprint(want)
	})
}

func (h *host) awaitReport(p *Plugin, text string) {
	h.Helper()
	nritest.Eventually(h.T, text, func() bool { return strings.Contains(fmt.Sprintf("%+v", p.Monitor.Report().DevicePlugin), text) })
}

func TestHeldGPUIsListedForANewKubeletOnlyUntilItsPodIsAdmitted(t *testing.T) {
	h := newHost(t)
	p, _ := h.start(withCDI, serving)
	h.awaitHealthy(uuid)
	allocation, err := h.Allocate(t.Context(), kubelet.GPUResource, uuid)
	roottest.Must(t, errors.Join(err, kubelettest.WriteCheckpoint(h.top, allocation)))
	p.Follow(unloaded)
	h.awaitHealthy()

	h.Stop()
	h.awaitReport(p, "no kubelet listens")
	h.startKubelet()
	h.awaitHealthy(uuid)
	_, err = h.Allocate(t.Context(), kubelet.GPUResource, uuid)
	roottest.WantError(t, err, "cannot hand out", "not loaded")
	h.Admit(kubelet.Device{Resource: kubelet.GPUResource, ID: uuid})
	h.awaitHealthy()
	p.Follow(serving)
	h.awaitHealthy(uuid)
}

func TestKubeletIsMadeToForgetAPodThatHasEnded(t *testing.T) {
	h := newHost(t)
	h.start(withCDI, serving)
	h.awaitHealthy(uuid)
	allocation, err := h.Allocate(t.Context(), kubelet.GPUResource, uuid)
	roottest.Must(t, errors.Join(err, kubelettest.WriteCheckpoint(h.top, allocation)))
	before := h.Lists()
	// Or its GPU would count as healthy for the next kubelet, whatever had become of the driver.
	nritest.Eventually(t, "another list", func() bool { return h.Lists() > before })
}

func TestResourceIsKeptForOurPodsBesideARivalThatHasNone(t *testing.T) {
	h := newHost(t)
	p, _ := h.start(withCDI, serving)
	h.awaitHealthy(uuid)
	roottest.Files{"var/lib/kubelet/plugins_registry/": ""}.Write(t, h.top)
	listener, err := net.Listen("unix", h.top+"/var/lib/kubelet/plugins_registry/gpu.nvidia.com-reg.sock")
	roottest.Must(t, err)
	defer listener.Close()
	h.awaitReport(p, "Yields:true")
	h.awaitHealthy()
	_, err = h.Allocate(t.Context(), kubelet.GPUResource, uuid)
	roottest.WantError(t, err, "DRA driver")
}

func TestSuccessorsTakeOverUnnoticed(t *testing.T) {
	h := newHost(t)
	p, stop := h.start(withCDI, serving)
	h.awaitHealthy(uuid)
	listener, err := net.Listen("unix", h.top+"/handover")
	roottest.Must(t, err)
	defer listener.Close()
	for range 2 {
		next, stopNext := h.start(withCDI, &plan.Outcome{})
		h.awaitReport(next, "Standby:true Yields:false Resources:[] Unready: ")
		successor, err := net.Dial("unix", h.top+"/handover")
		roottest.Must(t, err)
		predecessor, err := listener.Accept()
		roottest.Must(t, err)
		go next.TakeOver(predecessor)
		stop()
		go next.Follow(serving)
		p.HandOver([]net.Conn{successor})
		p, stop = next, stopNext
		_, err = h.Allocate(t.Context(), kubelet.GPUResource, uuid)
		roottest.Must(t, err)
	}
	if _, drops := h.Healthy(); drops > 0 {
		t.Error("the kubelet has dropped us")
	}
	stop()
	p.HandOver(nil)
	h.awaitHealthy()
}

// rival registers once, as NVIDIA's plugin does.
type rival struct {
	api.UnimplementedDevicePluginServer
}

func (rival) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{}, nil
}

func (rival) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	err := stream.Send(&api.ListAndWatchResponse{Devices: []*api.Device{{ID: "theirs", Health: api.Healthy}}})
	<-stream.Context().Done()
	return err
}

func TestRivalThatRegistersBeforeWeNoticeKeepsTheResource(t *testing.T) {
	h := newHost(t)
	p, _ := h.start(withCDI, serving)
	h.awaitHealthy(uuid)
	p.mutex.Lock()
	listener, err := net.Listen("unix", h.top+kubelet.PluginDir+"/nvidia-gpu.sock")
	roottest.Must(t, err)
	server := grpc.NewServer()
	defer server.Stop()
	api.RegisterDevicePluginServer(server, rival{})
	go server.Serve(listener) //nolint:errcheck // it ends with Stop
	_, err = h.Register(t.Context(), &api.RegisterRequest{Endpoint: "nvidia-gpu.sock", ResourceName: kubelet.GPUResource})
	roottest.Must(t, err)
	h.awaitHealthy("theirs")
	p.mutex.Unlock()
	h.awaitReport(p, "NVIDIA's or HAMi's device plugin hands out")
	nritest.Eventually(t, "the kubelet to drop it", func() bool { _, drops := h.Healthy(); return drops > 0 })
	h.awaitHealthy("theirs")
}

func TestNothingIsOfferedWhereTheRuntimeWouldNotApplyIt(t *testing.T) {
	h := newHost(t)
	for want, runtime := range map[string]runtime{"enable_cdi": {}, "cdi_spec_dirs": {CDIDirs: []string{"/etc/cdi"}}} {
		p, stop := h.start(runtime, serving)
		h.awaitReport(p, want)
		stop()
		if healthy, _ := h.Healthy(); len(healthy[kubelet.GPUResource]) > 0 || p.Monitor.Report().DevicePlugin.Unready == "" {
			t.Errorf("%s: the kubelet has %v", want, healthy)
		}
	}
}
