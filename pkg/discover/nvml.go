package discover

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/internal/nvml/probe"
)

// NVMLMode says whether NVML may be asked. A query initialises every GPU, and
// holds the module while it runs.
type NVMLMode string

const (
	// NVMLAuto asks, except in a confidential virtual machine: a GPU can be
	// initialised there once for each reset, and nvidia-persistenced must do it.
	NVMLAuto NVMLMode = "auto"
	// NVMLOn asks there too.
	NVMLOn NVMLMode = "on"
	// NVMLOff never asks.
	NVMLOff NVMLMode = "off"
)

// NVMLWithheld returns why AskNVML would not run NVML on this host, or nil.
func (h *Host) NVMLWithheld() error {
	switch mode := h.options.NVML; {
	case mode == NVMLOff:
		return &Error{Cause: "NVML is turned off", Fix: "set --nvml=auto if you need MIG names or memory limits"}
	case mode != NVMLOn && h.confidential():
		return &Error{
			Cause: "NVML is not asked in a confidential machine, where nvidia-persistenced must be first to open a GPU",
			Fix:   "set --nvml=on if that always runs before the plugin",
		}
	}
	return nil
}

// NVMLOptions say how to run NVML.
type NVMLOptions struct {
	// Library is the host path of libnvidia-ml.
	Library string
	// Timeout bounds the query. The default follows from Options.NVMLTimeout.
	Timeout time.Duration
	// Suspects are the bus IDs of GPUs that have had a fatal error. Memory that awaits its remapping is a fault in those.
	Suspects []string
}

// AskNVML returns a copy of module with UUIDs, indices, faults and MIG devices
// from NVML, which runs in a child process with a /dev of its own. After an error,
// module itself still describes every whole GPU. A GPU that NVML cannot find has
// a fault; to find none of them is an error. A process has one such child at a
// time, so a call first waits for the last one's to end.
func (h *Host) AskNVML(ctx context.Context, module *Module, options NVMLOptions) (*Module, error) {
	if module == nil {
		return nil, ErrNoModule
	}
	if err := h.NVMLWithheld(); err != nil {
		return nil, err
	}
	if options.Library == "" {
		return nil, &Error{Cause: "no NVML library is named", Fix: "set Library to the Source of Install.NVML"}
	}
	request := probe.Request{GPUs: map[string]string{}, Nodes: map[string]uint64{}, Suspects: options.Suspects}
	var err error
	if request.Library, err = h.root.RealPath(options.Library); err != nil {
		return nil, err
	}
	for _, gpu := range module.GPUs {
		request.GPUs[gpu.BusID] = gpu.Node.Path
	}
	for _, node := range module.NVMLNodes() {
		request.Nodes[node.Path] = unix.Mkdev(node.Major, node.Minor)
	}
	report, err := probe.Ask(ctx, request, h.options.NVMLLock, cmp.Or(options.Timeout, probe.Timeout(h.options.NVMLTimeout, len(module.GPUs))))
	if err != nil {
		return nil, err
	}
	return merge(module, report)
}

// NVMLNodes returns those that NVML needs. The IMEX channels alone could outgrow its process's one argument.
func (m *Module) NVMLNodes() []Node {
	nodes := slices.Concat(m.Control, m.Classes[ClassMIGConfig], m.Classes[ClassMIGMonitor], m.Classes[ClassNVSwitch])
	for _, gpu := range m.GPUs {
		nodes = append(nodes, gpu.Node)
		for _, mig := range gpu.MIG {
			nodes = append(nodes, mig.Capabilities[:]...)
		}
	}
	return nodes
}

// merge trusts a report only if it agrees with the kernel throughout, since a
// wrong name would hand a container somebody else's GPU.
func merge(module *Module, report *probe.Report) (*Module, error) {
	merged := *module
	merged.GPUs = slices.Clone(module.GPUs)
	if dotted.Valid(report.CUDAVersion) {
		merged.CUDAVersion = report.CUDAVersion
	}
	indexTaken, uuidTaken := map[int]bool{}, map[string]bool{}
	freshUUID := func(uuid, prefix string) bool {
		fresh := strings.HasPrefix(uuid, prefix) && uuidForm.MatchString(uuid) && !uuidTaken[uuid]
		uuidTaken[uuid] = true
		return fresh
	}
	var unindexed []*GPU
	for i := range merged.GPUs {
		gpu := &merged.GPUs[i]
		said, seen := report.GPUs[gpu.BusID]
		if gpu.Fault = said.Fault; !seen || said.Fault != "" {
			unindexed = append(unindexed, gpu)
			continue
		}
		sameGPU := said.Minor == int(gpu.Node.Minor) && (gpu.UUID == "" || strings.EqualFold(gpu.UUID, said.UUID))
		freeIndex := said.Index >= 0 && said.Index < len(module.GPUs)+len(module.Unreadable) && !indexTaken[said.Index]
		if !sameGPU || !freeIndex || !freshUUID(said.UUID, "GPU-") {
			return nil, fmt.Errorf("NVML contradicts the kernel on GPU %s (index %d, minor %d, UUID %.48q)",
				gpu.BusID, said.Index, said.Minor, said.UUID)
		}
		indexTaken[said.Index] = true
		gpu.Index, gpu.UUID, gpu.Brand, gpu.Arch = said.Index, said.UUID, said.Brand, said.Arch
		gpu.MIGMode, gpu.NVLinks, gpu.MemoryMiB = gpu.MIGMode || said.MIGMode, said.NVLinks, said.MemoryMiB
		gpu.Model, gpu.MIGCapable, gpu.AwaitsFabric, gpu.Cleared = cmp.Or(said.Model, gpu.Model), said.MIGCapable, said.AwaitsFabric, said.Cleared
		gpu.MIG = slices.Clone(gpu.MIG)
		for _, mig := range said.MIG {
			known := slices.IndexFunc(gpu.MIG, func(m MIGDevice) bool {
				return m.GPUInstance == mig.GPUInstance && m.ComputeInstance == mig.ComputeInstance
			})
			if known >= 0 && freshUUID(mig.UUID, "MIG-") {
				named := &gpu.MIG[known]
				named.UUID, named.Index, named.Profile, named.Graphics = mig.UUID, mig.Index, mig.Profile, mig.Graphics
				named.MemoryMiB = mig.MemoryMiB
			}
		}
	}
	free := 0
	for _, gpu := range unindexed {
		for indexTaken[free] {
			free++
		}
		gpu.Index = free
		free++
	}
	slices.SortFunc(merged.GPUs, func(a, b GPU) int { return a.Index - b.Index })
	return &merged, nil
}

// guestMarks exist only in a confidential virtual machine. A GPU's own mode shows
// only once it is initialised, but the driver allows that mode nowhere else.
// They miss Arm's CCA, and a hypervisor that hides the technology from its guest.
var guestMarks = []string{
	"/sys/bus/platform/devices/sev-guest", "/dev/sev-guest", // AMD SEV-SNP
	"/dev/tdx_guest", // Intel TDX
}

// firstCPUSize covers the first processor in /proc/cpuinfo.
const firstCPUSize = 8 << 10

func (h *Host) confidential() bool {
	if slices.ContainsFunc(guestMarks, func(mark string) bool { _, err := h.root.Lstat(mark); return err == nil }) {
		return true
	}
	file, _, err := h.root.OpenRegular("/proc/cpuinfo")
	if err != nil {
		return false
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, firstCPUSize))
	return slices.Contains(strings.Fields(string(text)), "tdx_guest")
}
