package holders

import (
	"context"
	"fmt"
	"testing"

	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

type node struct{}

func (node) Holdings() (held []kubelet.Holding, _ error) {
	for _, pod := range []string{"seen", "toolkit", "toolkit", "failed", "stale", "gone"} {
		held = append(held, kubelet.Holding{Target: kubelet.Target{UUID: "GPU-a"}, PodUID: pod, Container: "c", Ours: pod == "failed"})
	}
	return append(held, kubelet.Holding{Target: kubelet.Target{UUID: "MIG-b"}, PodUID: "toolkit", Container: "waiting"}), nil
}

func (node) Pods(context.Context) (map[string]cri.Pod, error) {
	return map[string]cri.Pod{"seen": {Ready: true}, "toolkit": {Name: "toolkit", Ready: true, Running: map[string]string{"c": "id"}}, "failed": {}, "stale": {}}, nil
}

func TestCheckpointAddsThoseThatNRIDoesNotShow(t *testing.T) {
	whole, slice := inject.Place{BusID: "a"}, inject.MIGPlace("b", 1, 0)
	seen := Holding{Holder: status.Holder{Names: status.Names{Pod: "seen", Container: "c"}, PodUID: "seen"}, Places: []inject.Place{whole}}
	finder := Finder{FromNRI: func() []Holding { return []Holding{seen} }, Kubelet: node{}, Runtime: node{}}
	found, err := finder.Find(t.Context(), &discover.Module{GPUs: []discover.GPU{
		{BusID: "a", UUID: "GPU-a"}, {BusID: "b", MIG: []discover.MIGDevice{{UUID: "MIG-b", GPUInstance: 1}}},
	}})
	got := ""
	for _, h := range append(Of(found, whole), Of(found, slice)...) {
		got += fmt.Sprintf("%s/%s=%s ", h.Pod, h.Container, h.ID)
	}
	if got != "seen/c= toolkit/c=id toolkit/waiting= " || len(found) != 5 || !found[3].Ended || err != nil {
		t.Errorf("got %s from %+v, %v", got, found, err)
	}
}
