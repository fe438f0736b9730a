package discover

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/nvml/probe"
)

const pciDir = "/sys/bus/pci/devices"

var uuidForm = regexp.MustCompile(`^(GPU|MIG)-[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// GPU is one physical GPU.
type GPU struct {
	// Index is NVML's, or else the place in PCI order. It is not the minor number.
	Index int `json:"index"`
	// UUID is empty while neither procfs nor NVML knows it.
	UUID  string `json:"uuid,omitempty"`
	Model string `json:"model"`
	BusID string `json:"busID"`
	// Brand and Arch, the compute capability, come from NVML.
	Brand string `json:"brand,omitempty"`
	Arch  string `json:"arch,omitempty"`
	// MemoryMiB does too, and is 0 while that is unknown.
	MemoryMiB int `json:"memoryMiB,omitempty"`
	// MIGCapable is from NVML too, and so is AwaitsFabric, which holds until the fabric manager has taken it in.
	MIGCapable   bool `json:"migCapable,omitempty"`
	AwaitsFabric bool `json:"awaitsFabric,omitempty"`
	// Cleared is set if the driver itself says that it needs no reset, which an older one cannot.
	Cleared bool `json:"cleared,omitempty"`
	// Fault says why the GPU is unusable.
	Fault   string      `json:"fault,omitempty"`
	Node    Node        `json:"node"`
	DRM     []Node      `json:"drm,omitempty"`
	MIGMode bool        `json:"migMode"`
	MIG     []MIGDevice `json:"mig,omitempty"`
	// NUMANode is nil on a machine that names none.
	NUMANode *int `json:"numaNode,omitempty"`
	// Bridges lead from its PCI root to it.
	Bridges []string `json:"bridges,omitempty"`
	// NVLinks, from NVML, has the bus ID of the GPU or switch at the far end of each active link.
	NVLinks []string `json:"nvLinks,omitempty"`
}

// CheckKernelLog is the first step in fixing a GPU or a module that does not work.
const CheckKernelLog = "look for NVRM messages in the kernel log"

// Err returns the GPU's Fault as an [*Error], or nil if it has none.
func (g *GPU) Err() error {
	if g.Fault == "" {
		return nil
	}
	fix := "reset it or reboot the node"
	if !strings.HasPrefix(g.Fault, "Xid") {
		fix += ", and " + probe.WhereToLook
	}
	return &Error{Cause: fmt.Sprintf("GPU %d at %s is unusable (%s)", g.Index, g.BusID, g.Fault), Fix: fix}
}

// LostErr returns the [*Error] of one of a module's Lost cards.
func LostErr(busID string) error {
	return &Error{Cause: "the GPU at " + busID + " has left the bus", Fix: "reboot the node, and check the card's seat and power"}
}

// MIGErr returns the Fault of one of its MIG devices as an [*Error], or nil if that has none.
func (g *GPU) MIGErr(mig *MIGDevice) error {
	if mig == nil || mig.Fault == "" {
		return nil
	}
	return &Error{
		Cause: fmt.Sprintf("MIG instance %d of GPU %d at %s is unusable (%s)", mig.GPUInstance, g.Index, g.BusID, mig.Fault),
		Fix:   "make the instance again, or reset the GPU",
	}
}

// HasConsumerGPU reports whether one is a GeForce or a Titan, on which CUDA's forward compatibility
// fails. The model is known even without NVML.
func (m *Module) HasConsumerGPU() bool {
	return slices.ContainsFunc(m.GPUs, func(gpu GPU) bool {
		names := strings.ToLower(gpu.Brand + " " + gpu.Model)
		return strings.Contains(names, "geforce") || strings.Contains(names, "titan")
	})
}

// MIGDevice is one compute instance of a GPU in MIG mode.
type MIGDevice struct {
	// UUID and Index come from NVML. Index means nothing while UUID is empty, and is
	// negative while NVML has yet to number the devices again.
	UUID            string `json:"uuid,omitempty"`
	Index           int    `json:"index"`
	GPUInstance     int    `json:"gpuInstance"`
	ComputeInstance int    `json:"computeInstance"`
	// Profile, from NVML, is as in 1g.5gb+me.
	Profile   string `json:"profile,omitempty"`
	MemoryMiB int    `json:"memoryMiB,omitempty"`
	// Fault says why it is unusable, though the rest of its GPU may work.
	Fault string `json:"fault,omitempty"`
	// Graphics, from NVML, is set for a +gfx profile.
	Graphics bool `json:"graphics,omitempty"`
	// Capabilities are the nodes of the GPU instance and of the compute instance.
	Capabilities [2]Node `json:"capabilities"`
	// Entry distinguishes it from an earlier instance with the same ids.
	Entry ProcEntry `json:"entry,omitzero"`
}

// ProcEntry identifies a file of procfs. The inode number is not enough, as procfs reuses it.
type ProcEntry struct {
	// Procfs is the device number of the mount that was read. Each has inodes of its own.
	Procfs uint64 `json:"procfs"`
	Inode  uint64 `json:"inode"`
	// Seen is when it was first looked up there, in nanoseconds since 1970.
	Seen int64 `json:"seen"`
}

// Outlasts reports whether e is known to be the same file as earlier.
func (e ProcEntry) Outlasts(earlier ProcEntry) bool {
	return e == earlier || (e.Procfs != earlier.Procfs && e.Seen <= earlier.Seen)
}

func (h *Host) gpus(majors majors) []GPU {
	gpus, index := []GPU{}, 0
	for _, busID := range h.seen.KernelDir(procDir + "/gpus") {
		file := path.Join(procDir, "gpus", busID, "information")
		fields := h.information(file)
		minor, err := strconv.ParseUint(fields["Device Minor"], 10, 32)
		if err != nil {
			if fields != nil {
				h.procfs.Forget(file)
			}
			h.noteUnreadable(file)
			// It keeps its place, or an index would come to name another GPU.
			index++
			continue
		}
		if !IsGPU(nvidiaMajor, int64(minor)) || fields["GPU Excluded"] == "Yes" {
			continue
		}
		gpu := GPU{
			Index: index,
			Model: fields["Model"],
			BusID: busID,
			Node:  h.moduleNode(fmt.Sprint("/dev/nvidia", minor), nvidiaMajor, uint32(minor)),
			MIG:   h.migDevices(uint32(minor), majors),
		}
		if uuidForm.MatchString(fields["GPU UUID"]) {
			gpu.UUID = fields["GPU UUID"]
		}
		gpu.MIGMode = len(gpu.MIG) > 0
		gpu.NUMANode, gpu.Bridges = h.place(busID)
		for _, name := range h.seen.KernelDir(path.Join(pciDir, busID, "drm")) {
			gpu.DRM = append(gpu.DRM, h.existingNodes(path.Join("/dev/dri", name))...)
		}
		gpus, index = append(gpus, gpu), index+1
	}
	return gpus
}

// place says where a card is in the machine. That never changes, so it is not watched.
func (h *Host) place(busID string) (numaNode *int, bridges []string) {
	text, _ := h.root.ReadFile(path.Join(pciDir, busID, "numa_node"), 64)
	if number, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && number >= 0 {
		numaNode = &number
	}
	target, _ := h.root.Readlink(path.Join(pciDir, busID))
	if _, below, linked := strings.Cut(path.Dir(target), "/devices/"); linked {
		bridges = strings.Split(below, "/")
	}
	return numaNode, bridges
}

// information reads what the module says of a GPU. Its UUID may appear only once
// some program has opened it, which shows in the module's reference count.
func (h *Host) information(file string) map[string]string {
	fields := h.fields(file)
	if len(fields) == 0 || uuidForm.MatchString(fields["GPU UUID"]) || fields["GPU Excluded"] == "Yes" {
		return fields
	}
	users := h.seen.KernelFile(sysfsDir + "/refcnt")
	last, known := h.users[file]
	h.users[file] = users
	if !known || last == users {
		return fields
	}
	h.procfs.Forget(file)
	return h.fields(file)
}

// migDevices lists the instances that have both of their capabilities.
func (h *Host) migDevices(gpuMinor uint32, majors majors) []MIGDevice {
	var devices []MIGDevice
	migDir := fmt.Sprintf("%s/capabilities/gpu%d/mig", procDir, gpuMinor)
	for _, gi := range h.numbered(migDir, "gi") {
		giDir := fmt.Sprintf("%s/gi%d", migDir, gi)
		for _, ci := range h.numbered(giDir, "ci") {
			access := fmt.Sprintf("%s/ci%d/access", giDir, ci)
			nodes := append(h.capability(giDir+"/access", majors), h.capability(access, majors)...)
			if len(nodes) == 2 {
				devices = append(devices, MIGDevice{GPUInstance: gi, ComputeInstance: ci, Capabilities: [2]Node(nodes), Entry: h.pin(access)})
			}
		}
	}
	return devices
}

// pin identifies a file of procfs, and keeps a handle of it until Module has read the host again. Otherwise
// the kernel could drop the inode from its cache, and the next one would look like a new file.
func (h *Host) pin(file string) (entry ProcEntry) {
	_ = h.root.WithHandle(file, func(fd int) error {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return err
		}
		entry = ProcEntry{Procfs: stat.Dev, Inode: stat.Ino, Seen: stat.Ctim.Nano()}
		kept, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			h.pinned = append(h.pinned, kept)
		}
		return err
	})
	return entry
}

func unpin(handles []int) {
	for _, fd := range handles {
		_ = unix.Close(fd)
	}
}

// numbered returns the N of each entry of dir that is named prefixN.
func (h *Host) numbered(dir, prefix string) []int {
	var numbers []int
	for _, name := range h.seen.Subdirs(dir) {
		digits, ok := strings.CutPrefix(name, prefix)
		if number, err := strconv.Atoi(digits); ok && err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}
