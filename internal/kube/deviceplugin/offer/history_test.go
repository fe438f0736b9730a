package offer

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/kubelettest"
	"nri-nvidia-driver/test/fixture/roottest"
)

// history is a node with the kubelet's bookkeeping. The kubelet's lists may be older than the offer, and its checkpoint than its pods.
type history struct {
	*testing.T
	random   *rand.Rand
	top      string
	host     *rootfs.Root
	settings Settings
	node     Node
	lists    map[string][]string
	pods     []pod
	serial   int
	allotted int
}

// pod has the hardware that its nodes lead to: a GPU, and a GPU instance of it or 0.
type pod struct {
	kubelettest.Allocation
	gpu, instance int
	share         bool
}

func (h *history) offer() *Offer { return Make(h.settings, h.node) }

func (h *history) list() {
	o := h.offer()
	clear(h.lists)
	for _, name := range o.Resources() {
		h.lists[name] = healthyIDs(o, name)
	}
}

// checkpoint also forgets the pods that have ended, as the kubelet does before it writes one.
func (h *history) checkpoint() {
	var allocations []kubelettest.Allocation
	for _, p := range h.pods {
		allocations = append(allocations, p.Allocation)
	}
	roottest.Must(h, kubelettest.WriteCheckpoint(h.top, allocations...))
	var err error
	h.node.Holdings, err = kubelet.Kubelet{Host: h.host}.Holdings()
	roottest.Must(h, err)
	maps.DeleteFunc(h.node.Returning, func(device kubelet.Device, _ bool) bool { return !h.isHeld(device) })
}

func (h *history) isHeld(device kubelet.Device) bool {
	return slices.ContainsFunc(h.pods, func(p pod) bool { return p.Resource == device.Resource && p.IDs[0] == device.ID })
}

func (h *history) anyGPU() *discover.GPU { return &h.node.GPUs[h.random.IntN(len(h.node.GPUs))] }

// locate finds what an ID stands for now, by the hardware alone.
func (h *history) locate(id string) (p pod, works bool) {
	name, replica := kubelet.SplitID(id)
	for _, gpu := range h.node.GPUs {
		works = gpu.Fault == "" && h.node.Obstacle == nil && !slices.Contains(h.node.Unvetted, gpu.BusID)
		if gpu.UUID == name && !gpu.MIGMode {
			return pod{gpu: gpu.Index, share: replica != ""}, works
		}
		for _, mig := range gpu.MIG {
			if mig.UUID == name {
				return pod{gpu: gpu.Index, instance: mig.GPUInstance, share: replica != ""}, works
			}
		}
	}
	return pod{}, false
}

func (h *history) admit() {
	names := slices.Sorted(maps.Keys(h.lists))
	name := names[h.random.IntN(len(names))]
	free := slices.DeleteFunc(slices.Clone(h.lists[name]), func(id string) bool { return h.isHeld(kubelet.Device{Resource: name, ID: id}) })
	if len(free) == 0 {
		return
	}
	// The topology manager may leave the preference no choice.
	ids := []string{free[h.random.IntN(len(free))]}
	if preferred := h.offer().Prefer(name, free, nil, 1); len(preferred) > 0 && h.random.IntN(2) == 0 {
		ids = preferred
	}
	response, err := h.offer().Allocate(name, ids)
	if err != nil {
		if device := (kubelet.Device{Resource: name, ID: ids[0]}); slices.Contains(healthyIDs(h.offer(), name), device.ID) && !h.node.Returning[device] {
			h.Fatalf("%s is healthy, and was refused: %v", ids, err)
		}
		return
	}
	comer, works := h.locate(ids[0])
	if !works {
		h.Fatalf("%s was allotted, and cannot be served", ids)
	}
	for _, other := range h.pods {
		overlaps := other.gpu == comer.gpu && (other.instance == comer.instance || other.instance == 0 || comer.instance == 0)
		mine, _ := kubelet.SplitID(ids[0])
		theirs, _ := kubelet.SplitID(other.IDs[0])
		if overlaps && (!other.share || !comer.share || mine != theirs) {
			h.Fatalf("%s was allotted while a pod has %s", ids, other.IDs)
		}
	}
	comer.Allocation = kubelettest.Allocation{PodUID: fmt.Sprint(h.allotted), Resource: name, IDs: ids, Response: response}
	h.pods, h.allotted = append(h.pods, comer), h.allotted+1
	h.checkpoint()
}

// restartKubelet requires that no pod of ours would be rejected, whatever works by then.
func (h *history) restartKubelet() {
	h.node.Returning = map[kubelet.Device]bool{}
	for _, held := range h.node.Holdings {
		h.node.Returning[held.Device] = held.Ours
	}
	h.list()
	for _, p := range h.pods {
		if !slices.Contains(h.lists[p.Resource], p.IDs[0]) {
			h.Fatalf("the pod with %s would be rejected", p.IDs)
		}
	}
}

// changeMIG makes or destroys an instance. Each that is made has a new UUID, though it may take an old one's place.
func (h *history) changeMIG() {
	gpu, instance := h.anyGPU(), 1+h.random.IntN(2)
	left := slices.DeleteFunc(slices.Clone(gpu.MIG), func(mig discover.MIGDevice) bool { return mig.GPUInstance == instance })
	if h.serial++; len(left) == len(gpu.MIG) {
		left = append(left, discover.MIGDevice{UUID: uuid("MIG", h.serial), GPUInstance: instance, Profile: fmt.Sprint(1+h.random.IntN(2), "g.5gb")})
	}
	gpu.MIG, gpu.MIGMode = left, len(left) > 0 || h.random.IntN(3) == 0
}

var events = []func(*history){
	(*history).admit, (*history).admit, (*history).admit, (*history).admit, (*history).admit,
	(*history).list, (*history).list, (*history).list, (*history).checkpoint, (*history).restartKubelet, (*history).changeMIG,
	func(h *history) { h.node.Returning = nil },
	func(h *history) { h.pods = slices.DeleteFunc(h.pods, func(pod) bool { return h.random.IntN(2) == 0 }) },
	func(h *history) { h.anyGPU().Fault = []string{"", "", "lost"}[h.random.IntN(3)] },
	func(h *history) { h.node.Obstacle = []error{nil, nil, nil, errors.New("no driver")}[h.random.IntN(4)] },
	func(h *history) { h.node.Unvetted = []string{h.anyGPU().BusID}[:h.random.IntN(4)/3] },
	// A daemon with other settings takes over.
	func(h *history) {
		h.settings = Settings{MIG: []Strategy{Mixed, Single}[h.random.IntN(2)], Replicas: []Rule{{Value: 1 + h.random.IntN(3)}, {Card: "0", Value: 1 + h.random.IntN(2)}}}
	},
}

func TestNoHistoryAllotsADeviceTwiceOrWhileItCannotBeServed(t *testing.T) {
	top, allotted := t.TempDir(), 0
	host, err := rootfs.Open(top)
	roottest.Must(t, err)
	defer host.Close()
	for seed := range uint64(300) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			h := &history{T: t, random: rand.New(rand.NewPCG(seed, 0)), top: top, host: host, node: Node{GPUs: gpus("", "", "")}, lists: map[string][]string{}}
			h.list()
			for range 90 {
				events[h.random.IntN(len(events))](h)
			}
			// All comes back by itself.
			h.pods, h.node.GPUs, h.node.Obstacle, h.node.Unvetted, h.settings = nil, gpus("", "", ""), nil, nil, Settings{}
			h.checkpoint()
			if h.list(); brief(h.lists) != "map[nvidia.com/gpu:[GPU00 GPU01 GPU02]]" {
				t.Errorf("in the end the kubelet has %s", brief(h.lists))
			}
			allotted += h.allotted
		})
	}
	if allotted < 1000 {
		t.Errorf("only %d pods were allotted a device", allotted)
	}
}
