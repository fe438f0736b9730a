package kubelet

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/test/fixture/roottest"
)

func hostWith(t *testing.T, files roottest.Files) (Kubelet, string) {
	top := roottest.New(t, files)
	host, err := rootfs.Open(top)
	roottest.Must(t, err)
	t.Cleanup(host.Close)
	return Kubelet{Host: host}, top
}

const checkpoint = `{"Data":{"PodDeviceEntries":[{"PodUID":"a","ResourceName":"nvidia.com/gpu","DeviceIDs":{"-1":["nvidia3/gi1"]},"AllocResp":""},
{"PodUID":"b","ResourceName":"example.com/nic","DeviceIDs":{"0":["eth1"]}}],"RegisteredDevices":{"nvidia.com/gpu":["nvidia3/gi1"]}},"Checksum":1}`

func TestCheckpointGivesOnlyGPUsAndSaysWhenItCannot(t *testing.T) {
	k, top := hostWith(t, nil)
	if holdings, err := k.Holdings(); holdings != nil || err != nil {
		t.Errorf("with none, got %v, %v", holdings, err)
	}
	roottest.Files{PluginDir + "/" + Checkpoint: checkpoint}.Write(t, top)
	if holdings, err := k.Holdings(); err != nil || len(holdings) != 1 || holdings[0].Node != "/dev/nvidia3" || holdings[0].Ours {
		t.Errorf("got %+v, %v", holdings, err)
	}
	roottest.Files{PluginDir + "/" + Checkpoint: checkpoint[:40]}.Write(t, top)
	_, err := k.Holdings()
	roottest.WantError(t, err, "kubelet's checkpoint")
}

func FuzzCheckpoint(f *testing.F) {
	f.Add(checkpoint)
	f.Fuzz(func(t *testing.T, content string) {
		holdings, _ := parseCheckpoint(strings.NewReader(content))
		for _, held := range holdings {
			if !strings.HasPrefix(held.ID, held.UUID) || held.Target == (Target{}) {
				t.Errorf("got %+v", held)
			}
		}
	})
}

func TestRivalsAreThoseThatListenOrHaveClaims(t *testing.T) {
	const registry = "/var/lib/k0s/kubelet/plugins_registry/"
	for socket, want := range map[string]string{
		PluginDir + "/nvidia-mig-1g.5gb.sock":           "HAMi's device plugin nvidia-mig-1g.5gb.sock nvidia.com/mig-1g.5gb",
		PluginDir + "/nvidiaGPU-1700000000.sock":        "GKE's device plugin nvidiaGPU-1700000000.sock nvidia.com/gpu",
		PluginDir + "/nvidia.com_hostdev.sock":          "[]",
		registry + "gpu.nvidia.com-reg.sock":            "DRA",
		registry + "compute-domain.nvidia.com-reg.sock": "[]",
	} {
		k, top := hostWith(t, roottest.Files{PluginDir + "/": "", registry: ""})
		t.Chdir(top)
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: "." + socket})
		roottest.Must(t, err)
		if got := fmt.Sprint(k.Rivals()); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", socket, got)
		}
		listener.SetUnlinkOnClose(false)
		if listener.Close(); k.Rivals() != nil {
			t.Errorf("%s counts after its end", socket)
		}
	}
	k, _ := hostWith(t, roottest.Files{"/srv/dra_manager_state": `{"Data":"{\"ClaimInfoStateList\":[{\"PodUIDs\":{\"a\":{}},\"DriverState\":{\"gpu.nvidia.com\":{}}}]}"}`})
	if k.Root = "/srv"; len(k.Rivals()) != 1 {
		t.Error("a claim does not count")
	}
}
