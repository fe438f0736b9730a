package kubelet

import (
	"encoding/json"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/linux/hostsocket"
)

// DRADriver is NVIDIA's for GPUs. The one for compute domains hands out none.
const DRADriver = "gpu.nvidia.com"

// Rival is another program that hands out the node's GPUs.
type Rival struct {
	Name string
	// Socket is in PluginDir. It and Resource are set for a device plugin.
	Socket, Resource string
}

// Rivals finds them by their sockets, as the kubelet does not tell who has registered. To ask a
// plugin for its devices would take health reports away from the kubelet.
func (k Kubelet) Rivals() (rivals []Rival) {
	for _, socket := range k.listening(PluginDir, "nvidia") {
		stem := strings.TrimSuffix(socket, ".sock")
		if name, found := strings.CutPrefix(stem, "nvidia-"); found {
			rivals = append(rivals, Rival{"NVIDIA's or HAMi's device plugin", socket, "nvidia.com/" + name})
		} else if strings.HasPrefix(stem, "nvidiaGPU-") {
			rivals = append(rivals, Rival{"GKE's device plugin", socket, GPUResource})
		}
	}
	hasDRA := func(root string) bool { return len(k.listening(root+"/plugins_registry", DRADriver)) > 0 }
	if slices.ContainsFunc(k.roots(), hasDRA) || len(k.Claimants()) > 0 {
		rivals = append(rivals, Rival{Name: "the DRA driver " + DRADriver})
	}
	return rivals
}

func (k Kubelet) listening(dir, prefix string) (sockets []string) {
	entries, _ := k.Host.ReadDir(dir, maxEntries)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if conn, err := (hostsocket.Socket{Host: k.Host, Path: path.Join(dir, entry.Name())}).Dial(); err == nil {
			conn.Close()
			sockets = append(sockets, entry.Name())
		}
	}
	return sockets
}

// Claimants returns the UIDs of the pods that have a GPU from the DRA driver, also while that is away, as it is after a boot.
func (k Kubelet) Claimants() map[string]bool {
	pods := map[string]bool{}
	for _, root := range k.roots() {
		var checkpoint struct{ Data string }
		var claims struct {
			ClaimInfoStateList []struct{ PodUIDs, DriverState map[string]struct{} }
		}
		content, _ := k.Host.ReadFile(root+"/dra_manager_state", maxCheckpointSize)
		if json.Unmarshal(content, &checkpoint) != nil || json.Unmarshal([]byte(checkpoint.Data), &claims) != nil {
			continue
		}
		for _, claim := range claims.ClaimInfoStateList {
			if _, isGPU := claim.DriverState[DRADriver]; isGPU {
				for pod := range claim.PodUIDs {
					pods[pod] = true
				}
			}
		}
	}
	return pods
}
