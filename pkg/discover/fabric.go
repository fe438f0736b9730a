package discover

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"nri-nvidia-driver/internal/driver/dotted"
)

const (
	switchDir = "/proc/driver/nvidia-nvswitch/devices"
	// managerName is the fabric manager's, as procfs cuts it.
	managerName = "nv-fabricmanage"
	// firstReportingArch is Hopper. From there on NVML tells whether a GPU has joined the fabric.
	firstReportingArch = "9.0"
	maxProcesses       = 1 << 22
)

var errFabric = &Error{
	Cause: "CUDA fails with error 802, as the NVLink fabric is not ready",
	Fix:   "start NVIDIA's fabric manager, of the driver's version, or read its log",
}

// Fabric returns an [*Error] while the GPUs wait for the fabric manager. It takes a module with NVML's answer.
func (h *Host) Fabric(module *Module) error {
	if module == nil {
		return nil
	}
	if slices.ContainsFunc(module.GPUs, func(gpu GPU) bool { return gpu.AwaitsFabric && gpu.Fault == "" }) {
		return errFabric
	}
	isOlder := func(gpu GPU) bool {
		return gpu.Arch != "" && dotted.Compare(gpu.Arch, firstReportingArch) < 0 && !gpu.MIGMode
	}
	if !slices.ContainsFunc(module.GPUs, isOlder) || len(h.seen.KernelDir(switchDir)) == 0 || h.fields(procDir + "/params")["NvLinkDisable"] == "1" {
		return nil
	}
	if h.managerRuns() {
		return nil
	}
	return errFabric
}

// managerRuns looks for its process, as it has no socket by default, and ends if it cannot set the switches up.
func (h *Host) managerRuns() bool {
	processes, err := h.root.ReadDirUnsorted("/proc", maxProcesses)
	for _, process := range processes {
		if _, err := strconv.Atoi(process.Name()); err != nil {
			continue
		}
		file := path.Join("/proc", process.Name(), "comm")
		if name, _ := h.root.ReadFile(file, 64); strings.TrimSpace(string(name)) == managerName {
			return strings.TrimSpace(h.seen.KernelFile(file)) == managerName
		}
	}
	return err != nil
}
