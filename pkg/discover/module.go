package discover

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/internal/linux/rootfs"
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

// While the module is loading or unloading, procfs shows only a part of it.
var (
	errLoading = (&Error{
		Cause: "the NVIDIA kernel module is still loading",
		Fix:   "wait for it; if this lasts, " + CheckKernelLog,
	}).Matching(ErrNoModule)
	errUnloading = (&Error{
		Cause: "the NVIDIA kernel module is being unloaded",
		Fix:   "wait for that, and then load the nvidia and nvidia_uvm modules again",
	}).Matching(ErrNoModule)
)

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
	// Lost has the bus IDs of cards that have fallen off the bus, and that the module no longer lists.
	Lost []string `json:"lost,omitempty"`
	// Control holds the nodes that every GPU container gets.
	Control []Node `json:"control"`
	// Classes holds the nodes that reach past one GPU.
	Classes map[Class][]Node `json:"classes,omitempty"`
	// Capabilities holds every capability node that the host has, for management containers.
	Capabilities []Node `json:"capabilities,omitempty"`
	// Unreadable lists the module's files that blocked or could not be read. What
	// they describe, such as a GPU, is left out.
	Unreadable []string `json:"unreadable,omitempty"`
}

// Module reads the loaded module from procfs and sysfs, without opening a GPU.
// Only an error that matches ErrNoModule says that there is none.
func (h *Host) Module() (*Module, error) {
	h.seen.Reset()
	defer unpin(h.pinned)
	h.unreadable, h.pinned = nil, nil
	module, err := h.readModule()
	if failure := h.seen.Err; failure != nil {
		return nil, stateUnknown(failure)
	}
	return module, err
}

func stateUnknown(err error) error {
	return (&Error{Cause: "cannot tell the state of the kernel module: " + err.Error(), Fix: rootfs.TransientFix}).Matching(err)
}

func (h *Host) readModule() (*Module, error) {
	state := h.seen.KernelFile(sysfsDir + "/initstate")
	h.seen.Identity(sysfsDir)
	module := &Module{}
	if info, err := h.root.Stat(sysfsDir); err == nil {
		module.Load = info.Ino
	} else if rootfs.IsTransient(err) {
		return nil, stateUnknown(err)
	}
	if module.Load != h.load {
		h.load = module.Load
		h.procfs.Reset()
	}
	var err error
	if module.Version, err = h.version(); err != nil {
		return nil, err
	}
	if err := h.checkInitState("nvidia"); err != nil {
		return nil, err
	}
	majors := parseMajors(h.seen.KernelFile("/proc/devices"))
	if h.checkInitState("nvidia_uvm") != nil {
		delete(majors, "nvidia-uvm")
	}
	_, module.UVM = majors["nvidia-uvm"]
	module.GPUs = h.gpus(majors)
	module.Control = h.controlNodes(majors)
	module.Classes = h.classNodes(majors)
	module.Capabilities = slices.DeleteFunc(h.existingNodes("/dev/nvidia-caps/nvidia-cap[0-9]*"), func(node Node) bool {
		return node.Major != majors["nvidia-caps"]
	})
	module.Unreadable = h.unreadable
	// A load or unload may have begun meanwhile, and we may have seen only some of the GPUs.
	switch {
	case !h.seen.KernelFileChanged(sysfsDir + "/initstate"):
		return module, nil
	case state == "":
		return nil, errLoading
	}
	return nil, errUnloading
}

// version prefers sysfs, which takes none of the driver's locks.
func (h *Host) version() (string, error) {
	if version := parseVersion(h.seen.KernelFile(sysfsDir + "/version")); version != "" {
		return version, nil
	}
	text, err := h.procfs.Read(procDir + "/version")
	if err != nil {
		return "", stateUnknown(err)
	}
	if version := parseVersion(text); version != "" {
		return version, nil
	}
	if !h.root.Has("/proc", unix.S_IFDIR) {
		return "", &Error{
			Cause: fmt.Sprintf("%q has no /proc, so it is not the root of a running host", h.options.HostRoot),
			Fix:   "set --host-root to where the host's / is mounted, with the mounts below it",
		}
	}
	return "", ErrNoModule
}

// fields reads one of the module's files. It returns nil for one that is unreadable.
func (h *Host) fields(file string) map[string]string {
	text, err := h.procfs.Read(file)
	if err != nil {
		h.noteUnreadable(file)
		return nil
	}
	return parseFields(text)
}

func (h *Host) noteUnreadable(file string) {
	if !slices.Contains(h.unreadable, file) {
		h.unreadable = append(h.unreadable, file)
	}
}

// ModuleIsLive is a quick look at whether the main module is there, and neither loading nor unloading.
func (h *Host) ModuleIsLive() bool {
	state, _ := h.root.ReadFile(sysfsDir+"/initstate", unix.PathMax)
	return inTransit(string(state)) == nil && h.root.Has(procDir, unix.S_IFDIR)
}

// checkInitState returns an error while a module is being loaded or unloaded.
func (h *Host) checkInitState(module string) error {
	return inTransit(h.seen.KernelFile("/sys/module/" + module + "/initstate"))
}

func inTransit(initState string) error {
	return map[string]error{"coming": errLoading, "going": errUnloading}[strings.TrimSpace(initState)]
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
