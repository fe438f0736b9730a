package nri

import (
	"testing"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/test/fixture/nritest"
	"nri-nvidia-driver/test/fixture/roottest"
)

type checkpoints struct {
	holdings []kubelet.Holding
	claimed  bool
}

func (c checkpoints) Holdings() ([]kubelet.Holding, error) { return c.holdings, nil }
func (c checkpoints) Claimants() map[string]bool           { return map[string]bool{"theirs": c.claimed} }

func TestGPUIsInOneAllocatorsContainersAtATime(t *testing.T) {
	whole := func(pod string) kubelet.Holding { return kubelet.Holding{PodUID: pod} }
	share := func(pod string) kubelet.Holding {
		return kubelet.Holding{PodUID: pod, Target: kubelet.Target{Share: true}}
	}
	for name, c := range map[string]struct {
		holdings       []kubelet.Holding
		claimed, waits bool
	}{
		"both have it whole":       {holdings: []kubelet.Holding{whole("ours"), whole("theirs")}, waits: true},
		"only we share it":         {holdings: []kubelet.Holding{share("ours"), whole("theirs")}, waits: true},
		"only they share it":       {holdings: []kubelet.Holding{whole("ours"), share("theirs")}, waits: true},
		"both share it":            {holdings: []kubelet.Holding{share("ours"), share("theirs")}},
		"theirs is a DRA claim":    {holdings: []kubelet.Holding{share("ours")}, claimed: true, waits: true},
		"theirs is only a monitor": {holdings: []kubelet.Holding{whole("ours")}},
	} {
		ours, theirs := nritest.Holder("ours"), nritest.Holder("theirs")
		ours.Hooks = &api.Hooks{CreateContainer: []*api.Hook{{Args: []string{layout.AllottedFlag}}}}
		for _, order := range [][2]*api.Container{{ours, theirs}, {theirs, ours}} {
			p, _ := newConnector(t, &node{}, t.TempDir())
			p.Kubelet = checkpoints{c.holdings, c.claimed}
			create := func(container *api.Container) error {
				_, _, err := p.CreateContainer(t.Context(), &api.PodSandbox{Id: container.GetId(), Uid: container.GetId()}, container)
				return err
			}
			roottest.Must(t, create(order[0]))
			// It may be about to restart.
			_, _ = p.StopContainer(t.Context(), nil, order[0])
			if err := create(order[1]); (err != nil) != c.waits {
				t.Errorf("%s: %s gets %v", name, order[1].GetId(), err)
			}
			roottest.Must(t, p.StopPodSandbox(t.Context(), &api.PodSandbox{Id: order[0].GetId()}))
			roottest.Must(t, create(order[1]))
		}
	}
}

func TestContainerThatNeverRanIsForgottenWithItsRemoval(t *testing.T) {
	for starts, want := range map[bool]int{false: 0, true: 1} {
		p, _ := newConnector(t, &node{}, t.TempDir())
		pod, container := &api.PodSandbox{Id: "pod"}, nritest.Holder("holder")
		_, _, err := p.CreateContainer(t.Context(), pod, container)
		if roottest.Must(t, err); starts {
			_ = p.StartContainer(t.Context(), pod, container)
		}
		if roottest.Must(t, p.RemoveContainer(t.Context(), pod, container)); len(p.holders) != want {
			t.Errorf("%d holders are left, want %d", len(p.holders), want)
		}
	}
}
