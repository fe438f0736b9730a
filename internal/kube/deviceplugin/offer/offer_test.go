package offer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/roottest"
)

const resource, uuidMiddle = kubelet.GPUResource, "-00000000-0000-0000-0000-0000000000"

func uuid(kind string, number int) string { return fmt.Sprintf("%s%s%02d", kind, uuidMiddle, number) }

// brief turns UUIDs into GPU01 and the like.
func brief[T any](value T) string { return strings.ReplaceAll(fmt.Sprint(value), uuidMiddle, "") }

func gpus(models ...string) (all []discover.GPU) {
	for i, model := range models {
		all = append(all, discover.GPU{
			Index: i, UUID: uuid("GPU", i), Model: model, BusID: fmt.Sprintf("0000:%02x:00.0", 0xa0+i), Node: discover.Node{Path: fmt.Sprint("/dev/nvidia", i)},
		})
	}
	return all
}

func rules(t *testing.T, text string) (parsed []Rule) {
	for item := range strings.SplitSeq(text, ",") {
		rule, err := ParseRule(item, MaxReplicas)
		roottest.Must(t, err)
		parsed = append(parsed, rule)
	}
	return parsed
}

// received returns a list as the kubelet decodes it.
func received(o *Offer, resource string) []*api.Device {
	var response api.ListAndWatchResponse
	encoded, _ := proto.Marshal(o.List(resource).Response())
	_ = proto.Unmarshal(encoded, &response)
	return response.GetDevices()
}

func healthyIDs(o *Offer, resource string) (ids []string) {
	for _, device := range received(o, resource) {
		if device.GetHealth() == api.Healthy {
			ids = append(ids, device.GetID())
		}
	}
	return ids
}

func TestNarrowestRuleDecidesACardsReplicas(t *testing.T) {
	node := Node{GPUs: gpus("Tesla T4", "NVIDIA A100-SXM4-40GB", "NVIDIA A10", "NVIDIA GeForce RTX 4090")}
	for text, want := range map[string]string{
		"2":                        "2 2 2 2",
		" tesla-t4 = 4, 2":         "4 2 2 2",
		"A10=3,4090=5":             "1 1 3 5",
		"1=6,NVIDIA=2":             "1 6 2 2",
		"00000000:A2:00.0=7":       "1 1 7 1",
		"node/gpu-*=2,T4=4,0=5":    "2 2 2 2",
		"node/GPU-1/T4=4,node/*=3": "4 3 3 3",
		"node/other=9,node/x/9=9":  "1 1 1 1",
		"a1:00.0=7":                "1 7 1 1",
		"2,3":                      "3 3 3 3",
		strings.ToLower(uuid("GPU", 3)) + "=8,node/gpu-1/3=2": "1 1 1 8",
		"4=2":                "1 1 1 1 fault",
		"GPU-1234=2,2":       "2 2 2 2 fault",
		"node/gpu-1/H100=2":  "1 1 1 1 fault",
		"H100=2":             "1 1 1 1 note",
		"16384":              "15000 15000 15000 15000 fault",
		"16384,0=100,1=2000": "100 2000 16384 16384",
	} {
		o := Make(Settings{Replicas: rules(t, text), NodeName: "gpu-1"}, node)
		var got []string
		for _, group := range o.List(resource) {
			got = append(got, fmt.Sprint(group.Replicas))
		}
		got = slices.Concat(got, slices.Repeat([]string{"fault"}, len(o.Faults)), slices.Repeat([]string{"note"}, len(o.Notes)))
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q: %v", text, got, want, o.Faults)
		}
	}
}

func TestBadRuleSaysWhatToWrite(t *testing.T) {
	for text, want := range map[string]string{
		"0": "1 to 16384", "16385": "1 to 16384", "T4": "CARD=NUMBER", "T4=4Gi": "whole number", "a=b=2": "whole number",
		"MIG-1234=2": "name the card", "=2": "name a card", "?=2": "name a card", "gpu-1/0=2": "node/NODE", "node/=2": "node's name", "node/[=2": "node's name",
	} {
		_, err := ParseRule(text, MaxReplicas)
		roottest.WantError(t, err, want)
	}
}

func FuzzParseRule(f *testing.F) {
	f.Add("node/gpu-*/Tesla T4=4")
	f.Fuzz(func(t *testing.T, text string) {
		if rule, err := ParseRule(text, MaxReplicas); err == nil {
			if healthy, _ := Make(Settings{Replicas: []Rule{rule}}, Node{GPUs: gpus("T4")}).Count(resource); healthy != 1 && healthy != rule.Value {
				t.Errorf("%+v gives %d", rule, healthy)
			}
		}
	})
}

func TestLongestListIsOneThatTheKubeletReads(t *testing.T) {
	node := Node{GPUs: gpus("", "", "", ""), Obstacle: errors.New("away")}
	for i := range node.GPUs {
		node.GPUs[i].NUMANode = new(100)
	}
	devices := received(Make(Settings{Replicas: rules(t, "16384")}, node), resource)
	if size := proto.Size(&api.ListAndWatchResponse{Devices: devices}); len(devices) != MaxIDs || size > 4<<20 {
		t.Errorf("%d devices take %d bytes", len(devices), size)
	}
}

func TestOnlyWhatWorksAndIsFreeIsHealthy(t *testing.T) {
	held := func(resource, id string) func(*Node) {
		return func(n *Node) {
			device := kubelet.Device{Resource: resource, ID: id}
			n.Holdings = []kubelet.Holding{{Device: device, Target: device.Target()}}
		}
	}
	for name, c := range map[string]struct {
		change func(*Node)
		want   string
	}{
		"all is well":                {func(*Node) {}, "[GPU00 GPU01] [MIG01]"},
		"no driver":                  {func(n *Node) { n.Obstacle = errors.New("away") }, "[] []"},
		"a fault":                    {func(n *Node) { n.GPUs[0].Fault = "lost" }, "[GPU01] [MIG01]"},
		"a fault under MIG":          {func(n *Node) { n.GPUs[2].Fault = "lost" }, "[GPU00 GPU01] []"},
		"NVML is yet to look":        {func(n *Node) { n.Unvetted = []string{n.GPUs[1].BusID} }, "[GPU00] [MIG01]"},
		"no UUID":                    {func(n *Node) { n.GPUs[0].UUID = "" }, "[GPU01] [MIG01] note"},
		"MIG mode and no device":     {func(n *Node) { n.GPUs[0].MIGMode = true }, "[GPU01] [MIG01] note"},
		"NVIDIA's, by the same ID":   {held(resource, uuid("GPU", 0)), "[GPU00 GPU01] [MIG01]"},
		"NVIDIA's replica":           {held(resource, uuid("GPU", 0)+"::3"), "[GPU01] [MIG01] note"},
		"NVIDIA's, under a new name": {held(resource+".shared", uuid("GPU", 1)), "[GPU00] [MIG01] note"},
		"the card under MIG":         {held(resource, uuid("GPU", 2)), "[GPU00 GPU01] [] note"},
		"GKE's":                      {held(resource, "nvidia1/vgpu0"), "[GPU00] [MIG01] note"},
		"HAMi's":                     {held(resource, uuid("GPU", 0)+"-7"), "[] [] note"},
		"a network card":             {held("nvidia.com/hostdev", "0000:01:00.0"), "[GPU00 GPU01] [MIG01]"},
	} {
		node := Node{GPUs: gpus("", "", "")}
		node.GPUs[2].MIGMode, node.GPUs[2].MIG = true, []discover.MIGDevice{{UUID: uuid("MIG", 1), Profile: "1g.5gb+me"}}
		c.change(&node)
		o := Make(Settings{}, node)
		got := brief(healthyIDs(o, resource)) + " " + brief(healthyIDs(o, "nvidia.com/mig-1g.5gb.me"))
		if len(o.Notes) > 0 {
			got += " note"
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAllocationHasOnlyNamesThatOutlastAReboot(t *testing.T) {
	o := Make(Settings{Replicas: rules(t, "1=4"), ReplicaMemory: rules(t, "512")}, Node{GPUs: gpus("", "")})
	response, err := o.Allocate(resource, []string{uuid("GPU", 1) + "::2", uuid("GPU", 0), uuid("GPU", 1) + "::0"})
	roottest.Must(t, err)
	const first, second = "nri-nvidia-driver/gpu=GPU00", "nri-nvidia-driver/gpu=GPU01_512MiB"
	devices := response.GetCdiDevices()
	if len(devices) != 2 || brief(devices[0].GetName()) != first || brief(devices[1].GetName()) != second ||
		brief(response.GetAnnotations()) != "map[cdi.k8s.io/nri-nvidia-driver_gpu:"+first+","+second+"]" {
		t.Errorf("got %v", response)
	}
	roottest.WantError(t, errors.Join(o.Faults...), "cannot enforce", "615")
	_, err = o.Allocate(resource, []string{uuid("GPU", 2)})
	roottest.WantError(t, err, "is gone")
}

func TestLimitThatTheDriverWouldRefuseIsLeftOutAndNamed(t *testing.T) {
	node := Node{GPUs: gpus("", "", ""), CanLimitMemory: true}
	node.GPUs[0].MemoryMiB, node.GPUs[1].MemoryMiB = 16384, 40960
	node.GPUs[2].MIGMode, node.GPUs[2].MIG = true, []discover.MIGDevice{{UUID: uuid("MIG", 1), Profile: "1g.5gb"}}
	o := Make(Settings{Replicas: rules(t, "2"), ReplicaMemory: []Rule{{Value: 20000}}}, node)
	if limits := []uint64{o.cards[0].limit, o.cards[1].limit, o.cards[2].limit}; !slices.Equal(limits, []uint64{0, 20000, 0}) {
		t.Errorf("the limits are %v", limits)
	}
	roottest.WantError(t, errors.Join(o.Notes...), "only 16384 MiB", "in MIG mode")
}

func TestPreferenceSpreadsSharesAndKeepsGPUsClose(t *testing.T) {
	// Two NUMA nodes. On the first, 0 and 1 share a switch. 3 and 4 have NVLinks.
	node := Node{GPUs: gpus("", "", "", "", "", "")}
	for i := range node.GPUs {
		node.GPUs[i].NUMANode, node.GPUs[i].Bridges = new(i/3), []string{fmt.Sprint("root", i/3), fmt.Sprint("switch", max(i, 1))}
	}
	node.GPUs[3].NVLinks, node.GPUs[4].NVLinks = []string{node.GPUs[4].BusID}, []string{node.GPUs[3].BusID}
	for _, c := range []struct {
		replicas, used, required string
		size                     int
		want                     string
	}{
		{"1", "", "", 2, "[GPU03 GPU04]"},
		{"1", "GPU04", "", 2, "[GPU00 GPU01]"},
		{"1", "", "", 3, "[GPU03 GPU04 GPU05]"},
		{"1", "", "", 1, "[GPU02]"},
		{"1", "GPU05 GPU04", "", 1, "[GPU03]"},
		{"1", "", "GPU01", 2, "[GPU00 GPU01]"},
		{"1", "GPU00 GPU01 GPU02 GPU03 GPU04", "", 2, "[GPU05]"},
		{"2", "GPU00::0 GPU02::0 GPU03::0 GPU04::1 GPU05::0", "", 1, "[GPU01::0]"},
		{"4", "", "", 2, "[GPU03::0 GPU04::0]"},
		{"2,0=8", "GPU00::0 GPU00::1 GPU01::0 GPU02::0 GPU03::0 GPU04::0 GPU05::0", "", 1, "[GPU00::2]"},
	} {
		o := Make(Settings{Replicas: rules(t, c.replicas)}, node)
		among := func(list string) func(string) bool {
			return func(id string) bool { return slices.Contains(strings.Fields(list), brief(id)) }
		}
		available := slices.DeleteFunc(healthyIDs(o, resource), among(c.used))
		required := slices.DeleteFunc(slices.Clone(available), func(id string) bool { return !among(c.required)(id) })
		if got := brief(slices.Sorted(slices.Values(o.Prefer(resource, available, required, c.size)))); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestEachDeviceHasItsNUMANode(t *testing.T) {
	node := Node{GPUs: gpus("", "", "")}
	node.GPUs[0].NUMANode, node.GPUs[1].NUMANode = new(0), new(1)
	var got []int64
	for _, device := range received(Make(Settings{}, node), resource) {
		for _, numa := range device.GetTopology().GetNodes() {
			got = append(got, numa.GetID())
		}
	}
	if !slices.Equal(got, []int64{0, 1}) {
		t.Errorf("got %v", got)
	}
}
