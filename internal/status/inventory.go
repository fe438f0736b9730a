package status

import (
	"errors"
	"io/fs"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/state"
)

// Inventory is the node at a glance.
type Inventory struct {
	Ready bool `json:"ready"`
	Readiness
	// Driver and CUDA are versions, or empty.
	Driver string `json:"driver"`
	CUDA   string `json:"cuda"`
	// Devices has each GPU, followed by its MIG devices.
	Devices []Device `json:"devices"`
	// Warnings say what may be missing from it.
	Warnings []string `json:"warnings"`
}

// Device is a GPU or a MIG device.
type Device struct {
	// Name is as nvidia-smi numbers it: 0, or 0:1.
	Name  string `json:"name"`
	UUID  string `json:"uuid"`
	Model string `json:"model"`
	BusID string `json:"busID"`
	// Instance is "GI/CI" for a MIG device.
	Instance string `json:"instance,omitempty"`
	Healthy  bool   `json:"healthy"`
	Fault    string `json:"fault,omitempty"`
	// MemoryBytes is 0 while that is unknown.
	MemoryBytes uint64 `json:"memoryBytes,omitempty"`
	Usage
	Holders []Holder `json:"holders"`
}

// Usage has nil for each figure that was not measured.
type Usage struct {
	// Busy is from 0 to 1.
	Busy      *float64 `json:"utilization,omitempty"`
	UsedBytes *float64 `json:"memoryUsedBytes,omitempty"`
	Celsius   *float64 `json:"temperatureCelsius,omitempty"`
	Watts     *float64 `json:"powerWatts,omitempty"`
}

// Holder is a container that has a device, from its first creation until its pod stops.
type Holder struct {
	Names
	PodUID string `json:"podUID"`
	// ID is that of the container while it runs.
	ID        string   `json:"containerID,omitempty"`
	UsedBytes *float64 `json:"memoryUsedBytes,omitempty"`
}

// AskInventory returns that of the running daemon which knows of the most containers.
func AskInventory(dir state.Dir) (best *Inventory, failure error) {
	paths, failure := dir.Sockets(state.InventoryDir)
	for _, socket := range paths {
		inventory, err := ask[Inventory](dir.Host, socket)
		switch {
		case isGone(err):
		case err != nil:
			failure = err
		case best == nil || inventory.countHolders() > best.countHolders():
			best = inventory
		}
	}
	switch {
	case best != nil:
		return best, nil
	case errors.Is(failure, fs.ErrPermission):
		return nil, problem.Wrap(failure, "run it as root")
	case failure != nil && !errors.Is(failure, fs.ErrNotExist):
		return nil, problem.Wrap(failure, "the plugin does not answer, so run doctor")
	}
	return nil, &problem.Error{
		Cause: "no plugin runs on this node with the state directory " + dir.Path,
		Fix:   "start it, or correct --state-dir; discover lists the GPUs without it",
	}
}

func (i *Inventory) countHolders() (count int) {
	for _, device := range i.Devices {
		count += len(device.Holders)
	}
	return count
}
