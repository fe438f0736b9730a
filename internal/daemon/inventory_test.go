package daemon

import (
	"testing"

	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/internal/kube/holders"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
)

type emptyKubelet struct{}

func (emptyKubelet) Holdings() ([]kubelet.Holding, error) { return nil, nil }

func TestInventoryHasACardThatHasLeftTheBus(t *testing.T) {
	log, _ := test.NewNullLogger()
	i := &inventory{
		outcome: func() *plan.Outcome {
			return &plan.Outcome{Module: &discover.Module{GPUs: []discover.GPU{{BusID: "here"}}, Lost: []string{"gone"}}}
		},
		holders: &holders.Finder{FromNRI: func() []holders.Holding { return nil }, Kubelet: emptyKubelet{}},
		monitor: status.NewMonitor("", log, func() uint64 { return 0 }),
	}
	if devices := i.take(t.Context()).Devices; len(devices) != 2 || !devices[0].Healthy || devices[1].Healthy || devices[1].BusID != "gone" {
		t.Errorf("it has %+v", devices)
	}
}
