package kubelet

// The checkpoint is no API, but it is the one record that can be read before the kubelet runs. It has had this form since 1.20.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/cdi"
)

const (
	// Checkpoint is in PluginDir.
	Checkpoint        = "kubelet_internal_checkpoint"
	maxCheckpointSize = 64 << 20

	// PlaceAnnotation, with a MIG device's UUID after it, keeps its Place in an allocation.
	PlaceAnnotation = "nri-nvidia-driver/"
)

// Place is where a MIG device is, or was.
func Place(gpuUUID string, gpuInstance int) string { return fmt.Sprintf("%s/%d", gpuUUID, gpuInstance) }

// Holding is a GPU, or a part of one, that a pod has been allotted. The pod may have ended since.
type Holding struct {
	Device
	Target
	PodUID, Container string
	// Ours is set if our device plugin gave it. Only then are the fields below.
	Ours bool
	// Limit is in MiB.
	Limit uint64
	Place string
}

// Holdings returns none, and no error, on a node that has no checkpoint.
func (k Kubelet) Holdings() ([]Holding, error) {
	file, _, err := k.Host.OpenRegular(PluginDir + "/" + Checkpoint)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var holdings []Holding
	if err == nil {
		defer file.Close()
		holdings, err = parseCheckpoint(io.LimitReader(file, maxCheckpointSize))
	}
	if err != nil {
		return nil, problem.Wrap(fmt.Errorf("cannot read which GPUs pods hold from the kubelet's checkpoint: %w", err),
			"if this lasts, read the kubelet's log, as it writes that file anew when a device plugin registers")
	}
	return holdings, nil
}

// parseCheckpoint stops after the pods' entries. The list of all devices follows, and may have megabytes.
func parseCheckpoint(content io.Reader) (holdings []Holding, err error) {
	var entries []struct {
		PodUID, ContainerName, ResourceName string
		// DeviceIDs are by NUMA node.
		DeviceIDs map[string][]string
		AllocResp []byte
	}
	decoder := json.NewDecoder(content)
	for token := json.Token(nil); err == nil && token != "PodDeviceEntries"; {
		token, err = decoder.Token()
	}
	if err := cmp.Or(err, decoder.Decode(&entries)); err != nil {
		return nil, err
	}
	for _, entry := range entries {
		var response api.ContainerAllocateResponse
		// What is not ours need not be understood.
		_ = proto.Unmarshal(entry.AllocResp, &response)
		limits := map[string]uint64{}
		for _, device := range response.GetCdiDevices() {
			if name, ours := strings.CutPrefix(device.GetName(), cdi.KindAllotted+"="); ours {
				uuid, limit := cdi.SplitAllottedName(name)
				limits[uuid] = limit
			}
		}
		for _, node := range slices.Sorted(maps.Keys(entry.DeviceIDs)) {
			for _, id := range entry.DeviceIDs[node] {
				device := Device{entry.ResourceName, id}
				if held := (Holding{Device: device, Target: device.Target(), PodUID: entry.PodUID, Container: entry.ContainerName}); held.Target != (Target{}) {
					held.Limit, held.Ours = limits[held.UUID]
					held.Place = response.GetAnnotations()[PlaceAnnotation+held.UUID]
					holdings = append(holdings, held)
				}
			}
		}
	}
	return holdings, nil
}
