package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/kube/holders"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/nri"
	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/reconcile"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

const (
	// inventoryLife bounds the work that anybody who can reach the metrics' port sets off.
	inventoryLife = time.Second
	maxCgroupFile = 16 << 10
)

// inventory joins the GPUs with their holders and their use, when somebody asks.
type inventory struct {
	host    *rootfs.Root
	outcome func() *plan.Outcome
	holders *holders.Finder
	// sampler is nil unless use is measured.
	sampler *nvml.Sampler
	monitor *status.Monitor

	mutex sync.Mutex
	last  status.Inventory
	made  time.Time
}

func newInventory(cfg *config.Config, loop *reconcile.Loop, dir state.Dir, plugin *nri.Plugin, monitor *status.Monitor) *inventory {
	i := &inventory{host: dir.Host, outcome: loop.Outcome, monitor: monitor, holders: &holders.Finder{
		FromNRI: plugin.Holders, Kubelet: plugin.Kubelet, Runtime: cri.Runtime{Host: dir.Host, Path: cfg.CRISocket},
	}}
	if cfg.UsageMetrics {
		i.sampler = &nvml.Sampler{
			Host: dir.Host, Lock: dir.LockNVML, Timeout: cfg.Discover.NVMLTimeout, Ask: probe.Ask, Report: func(err error) { monitor.SetPart("usage", err) },
		}
	}
	return i
}

func (i *inventory) tell(ctx context.Context, conn net.Conn) {
	current := i.take(ctx)
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_ = json.NewEncoder(conn).Encode(current)
}

func (i *inventory) take(ctx context.Context) status.Inventory {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	if time.Since(i.made) > inventoryLife {
		i.last, i.made = i.make(ctx), time.Now()
	}
	return i.last
}

func (i *inventory) make(ctx context.Context) status.Inventory {
	outcome, readiness := i.outcome(), i.monitor.Report().Readiness
	made := status.Inventory{Ready: readiness.Reason.Serves(), Readiness: readiness, Devices: []status.Device{}, Warnings: []string{}}
	if outcome.Module == nil {
		return made
	}
	made.Driver, made.CUDA = outcome.Module.Version, outcome.Module.CUDAVersion
	found, err := i.holders.Find(ctx, outcome.Module)
	for _, err := range []error{err, outcome.Problems[plan.PartKernelLog], outcome.Problems[plan.PartRead]} {
		if err != nil {
			made.Warnings = append(made.Warnings, err.Error())
		}
	}
	var sample map[string]probe.Usage
	if i.sampler != nil {
		sample = i.sampler.Sample(ctx)
	}
	for _, gpu := range outcome.Module.GPUs {
		if outcome.NVML.FoundNone {
			gpu.Fault = cmp.Or(gpu.Fault, probe.NotFound)
		}
		usage, measured := sample[gpu.BusID]
		for _, device := range devicesOf(gpu) {
			place := inject.Place{BusID: device.BusID, Instance: device.Instance}
			if device.Holders = holders.Of(found, place); measured {
				i.addUsage(&device, place, usage)
			}
			made.Devices = append(made.Devices, device)
		}
	}
	// The module has forgotten all else of these, their index too.
	for _, busID := range outcome.Module.Lost {
		place := inject.Place{BusID: busID}
		made.Devices = append(made.Devices, status.Device{Name: busID, BusID: busID, Fault: "it has left the bus", Holders: holders.Of(found, place)})
	}
	return made
}

func devicesOf(gpu discover.GPU) []status.Device {
	devices := []status.Device{{
		Name: fmt.Sprint(gpu.Index), UUID: gpu.UUID, Model: gpu.Model, BusID: gpu.BusID,
		Healthy: gpu.Fault == "", Fault: gpu.Fault, MemoryBytes: uint64(gpu.MemoryMiB) << 20,
	}}
	for _, mig := range gpu.MIG {
		fault, instance := cmp.Or(gpu.Fault, mig.Fault), inject.MIGPlace(gpu.BusID, mig.GPUInstance, mig.ComputeInstance).Instance
		name := fmt.Sprintf("%d:%d", gpu.Index, mig.Index)
		if mig.UUID == "" || mig.Index < 0 {
			name = fmt.Sprintf("%d:%s", gpu.Index, instance)
		}
		devices = append(devices, status.Device{
			Name: name, UUID: mig.UUID, Model: strings.TrimSpace("MIG " + mig.Profile), BusID: gpu.BusID, Instance: instance,
			Healthy: fault == "", Fault: fault, MemoryBytes: uint64(mig.MemoryMiB) << 20,
		})
	}
	return devices
}

func (i *inventory) addUsage(device *status.Device, place inject.Place, usage probe.Usage) {
	if device.Instance == "" {
		device.Usage = status.Usage{Busy: usage.Busy, UsedBytes: usage.MemoryBytes, Celsius: usage.Celsius, Watts: usage.Watts}
	}
	for h := range device.Holders {
		device.Holders[h].UsedBytes = new(0.0)
	}
	for _, process := range usage.Processes {
		if len(device.Holders) == 0 || (device.Instance != "" && inject.MIGPlace(place.BusID, process.GPUInstance, process.ComputeInstance) != place) {
			continue
		}
		cgroups, _ := i.host.ReadFile(fmt.Sprintf("/proc/%d/cgroup", process.PID), maxCgroupFile)
		if holder := ownerOf(string(cgroups), device.Holders); holder != nil {
			*holder.UsedBytes += float64(process.MemoryBytes)
		}
	}
}

// ownerOf takes the outermost container in a cgroup's path, as a tenant may name those below its own.
func ownerOf(cgroups string, candidates []status.Holder) *status.Holder {
	for name := range strings.SplitSeq(cgroups, "/") {
		if h := slices.IndexFunc(candidates, func(h status.Holder) bool { return h.ID != "" && strings.Contains(name, h.ID) }); h >= 0 {
			return &candidates[h]
		}
	}
	return nil
}
