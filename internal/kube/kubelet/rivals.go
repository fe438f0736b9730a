package kubelet

import (
	"bytes"
	"path"
	"strings"

	"nri-nvidia-driver/internal/linux/hostsocket"
)

// draDriver is NVIDIA's for GPUs. The one for compute domains hands out none.
const draDriver = "gpu.nvidia.com"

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
	for _, root := range k.roots() {
		if len(k.listening(root+"/plugins_registry", draDriver)) > 0 || k.hasClaims(root) {
			return append(rivals, Rival{Name: "the DRA driver " + draDriver})
		}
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

// hasClaims finds the pods of a DRA driver that is away, as it is after a boot. The file is JSON inside a JSON string.
func (k Kubelet) hasClaims(root string) bool {
	content, _ := k.Host.ReadFile(root+"/dra_manager_state", maxCheckpointSize)
	return bytes.Contains(content, []byte(`\"`+draDriver+`\":`))
}
