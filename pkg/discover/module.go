package discover

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/dotted"
)

const (
	procDir    = "/proc/driver/nvidia"
	sysfsDir   = "/sys/module/nvidia"
	maxVersion = 32
)

// ErrNoModule is what Module returns on a host with no NVIDIA kernel module.
// The error for one that is being loaded or unloaded matches it too.
var ErrNoModule error = &Error{
	Cause: "the NVIDIA kernel module is not loaded",
	Fix:   "install the driver on the host and load the nvidia and nvidia_uvm modules",
}

// inTransit is the error for a module of which procfs shows only a part.
type inTransit struct{ reason *Error }

func (e inTransit) Error() string   { return e.reason.Error() }
func (e inTransit) Unwrap() []error { return []error{e.reason, ErrNoModule} }

// transits is keyed by the module's initstate in sysfs.
var transits = map[string]error{
	"coming": inTransit{&Error{"the NVIDIA kernel module is still loading", "wait for it; if this lasts, look for NVRM messages in the kernel log"}},
	"going":  inTransit{&Error{"the NVIDIA kernel module is being unloaded", "wait for that, and then load the nvidia and nvidia_uvm modules again"}},
}

// Module is the loaded kernel module and its devices.
type Module struct {
	// Version keeps its leading zeros, as file names do.
	Version string `json:"version"`
	// Load differs each time that the module is loaded.
	Load uint64 `json:"-"`
	// CUDAVersion is the newest CUDA that the driver runs. It comes from NVML.
	CUDAVersion string `json:"cudaVersion,omitempty"`
	// UVM reports whether nvidia_uvm, which CUDA needs, is loaded.
	UVM  bool  `json:"uvm"`
	GPUs []GPU `json:"gpus"`
	// Control holds the nodes that every GPU container gets.
	Control []Node `json:"control"`
	// Classes holds the nodes that reach past one GPU.
	Classes map[Class][]Node `json:"classes,omitempty"`
}

// Module reads the loaded module from procfs and sysfs, without opening a GPU.
func (h *Host) Module() (*Module, error) {
	h.seen.Reset()
	version := parseVersion(h.seen.KernelFile(procDir + "/version"))
	if version == "" {
		version = parseVersion(h.seen.KernelFile(sysfsDir + "/version"))
	}
	if version == "" {
		if !h.root.Has("/proc", unix.S_IFDIR) {
			return nil, &Error{
				Cause: fmt.Sprintf("%q has no /proc, so it is not the root of a running host", h.options.HostRoot),
				Fix:   "set --host-root to where the host's / is mounted, with the mounts below it",
			}
		}
		return nil, ErrNoModule
	}
	if err := h.transit("nvidia"); err != nil {
		return nil, err
	}
	module := &Module{Version: version}
	h.seen.Path(sysfsDir)
	if info, err := h.root.Stat(sysfsDir); err == nil {
		module.Load = info.Ino
	}
	majors := parseMajors(h.seen.KernelFile("/proc/devices"))
	if h.transit("nvidia_uvm") != nil {
		delete(majors, "nvidia-uvm")
	}
	_, module.UVM = majors["nvidia-uvm"]
	module.GPUs = h.gpus(majors)
	module.Control = h.controlNodes(majors)
	module.Classes = h.classNodes(majors)
	// An unload may have begun meanwhile, and taken some of the GPUs.
	state, _ := h.root.ReadFile(sysfsDir+"/initstate", maxInformationSize)
	if string(state) != h.seen.KernelFile(sysfsDir+"/initstate") {
		return nil, transits["going"]
	}
	return module, nil
}

// transit returns an error while a module is being loaded or unloaded.
func (h *Host) transit(module string) error {
	return transits[strings.TrimSpace(h.seen.KernelFile("/sys/module/"+module+"/initstate"))]
}

// parseVersion takes the first dotted number on the first line, which fits the
// wording of both the proprietary and the open module.
func parseVersion(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	for word := range strings.FieldsSeq(line) {
		if strings.Contains(word, ".") && dotted.Valid(word) && len(word) <= maxVersion {
			return word
		}
	}
	return ""
}

// parseFields reads the "Key: value" lines of the module's files.
func parseFields(text string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, ":"); ok {
			fields[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return fields
}
