package node

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// The simulated driver's versions. Version has two parts, as some real ones do.
const (
	Version      = "550.120"
	OlderVersion = "550.90.07"
	NewerVersion = "580.95.05"
	// LimitingVersion can bound a cgroup's GPU memory.
	LimitingVersion = "615.10.01"
)

// Majors that no real driver is likely to hold.
const (
	CapsMajor  = 482
	IMEXMajor  = 483
	SpareMajor = 484
	DRMMajor   = 485
)

const (
	procDir  = "/proc/driver/nvidia"
	sysfsDir = "/sys/module/nvidia"
	// NVMLSettings is the file that SteerNVML writes.
	NVMLSettings = "/tmp/nvidia-sim"
)

// The files are worded as the real module's, of which test/vm has the whole.
const (
	information = "Model: \t\t Simulated GPU\nIRQ:   \t\t 11\nGPU UUID: \t %s\nVideo BIOS: \t 90.04.96.00.01\nBus Type: \t PCIe\n" +
		"DMA Size: \t 47 bits\nDMA Mask: \t 0x7fffffffffff\nBus Location: \t %s\nDevice Minor: \t %d\nGPU Firmware: \t N/A\nGPU Excluded:\t No\n"
	params = "ResmanDebugLevel: 4294967295\nModifyDeviceFiles: 1\nDeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 438\nExcludedGpus: \"\"\n"
)

// Kernel simulates the module's procfs and sysfs entries. It makes no device node.
type Kernel struct {
	node *Node
	GPUs int
	// UVMMajor is 0 if nvidia_uvm is not loaded.
	UVMMajor int
	Modeset  bool

	settings []string
	logged   int
}

// UUID returns the UUID of the GPU with a minor number.
func UUID(minor int) string { return fmt.Sprintf("GPU-51a00000-0000-0000-8000-%012x", minor) }

// MIGUUID returns the UUID of a MIG device.
func MIGUUID(minor, gi, ci int) string {
	return fmt.Sprintf("MIG-51a00000-%04x-%04x-8000-%012x", gi, ci, minor)
}

// BusID returns a GPU's PCI address. Higher minors come first, so an index is not a minor.
func BusID(minor int) string { return fmt.Sprintf("0000:%02x:00.0", 0xf0-minor) }

// Plug puts the GPUs on the PCI bus.
func (k *Kernel) Plug() {
	for minor := range k.GPUs {
		k.node.Write("/sys/bus/pci/devices/"+BusID(minor)+"/class", "0x030200\n")
		k.node.Write("/sys/bus/pci/devices/"+BusID(minor)+"/vendor", "0x10de\n")
	}
}

// Seat puts a GPU on a NUMA node. Call it before the plugin starts.
func (k *Kernel) Seat(minor, numaNode int) {
	k.node.Write("/sys/bus/pci/devices/"+BusID(minor)+"/numa_node", fmt.Sprintln(numaNode))
}

// Load loads a version of the module.
func (k *Kernel) Load(version string) {
	k.BeginLoad(version)
	k.FinishLoad()
}

// BeginLoad goes as far as the real module does before it probes a GPU.
func (k *Kernel) BeginLoad(version string) {
	n := k.node
	n.Write("/sys/module/.nvidia/version", version+"\n")
	n.Write("/sys/module/.nvidia/initstate", "coming\n")
	n.Write("/sys/module/.nvidia/refcnt", "1\n")
	n.Must(os.Rename("/sys/module/.nvidia", sysfsDir))
	n.Write(procDir+"/params", params)
	n.Write(procDir+"/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  "+version+"  Wed Oct 29 23:15:11 UTC 2025\nGCC version:  gcc version 12.2.0\n")
	k.capability("mig/config", 1, 0o400)
	k.capability("mig/monitor", 2, 0o444)
}

// FinishLoad probes the GPUs.
func (k *Kernel) FinishLoad() {
	for minor := range k.GPUs {
		k.node.Write(Information(minor), fmt.Sprintf(information, UUID(minor), BusID(minor), minor))
	}
	k.Register()
	for minor := range k.GPUs {
		k.Restart(minor)
	}
	k.Log("NVRM: loading NVIDIA UNIX x86_64 Kernel Module  " + strings.TrimSpace(k.node.Read(sysfsDir+"/version")) + "  Wed Oct 29 23:15:11 UTC 2025")
	k.setState("live")
}

func (k *Kernel) setState(state string) {
	k.node.Write(sysfsDir+"/.initstate", state+"\n")
	k.node.Must(os.Rename(sysfsDir+"/.initstate", sysfsDir+"/initstate"))
}

// Register writes /proc/devices, after a change to UVMMajor or Modeset.
func (k *Kernel) Register() {
	devices := fmt.Sprintf("Character devices:\n  1 mem\n195 nvidia\n195 nvidiactl\n%d nvidia-caps\n%d nvidia-caps-imex-channels\n%d nvidia-nvswitch\n%[3]d gdrdrv\n", CapsMajor, IMEXMajor, SpareMajor)
	if k.UVMMajor != 0 {
		devices += fmt.Sprintf("%d nvidia-uvm\n", k.UVMMajor)
	}
	if k.Modeset {
		devices += "195 nvidia-modeset\n"
	}
	k.node.Write("/proc/devices", devices+"\nBlock devices:\n254 virtblk\n")
}

// SetUVM loads nvidia_uvm with a major number, or with 0 unloads it.
func (k *Kernel) SetUVM(major int) {
	k.UVMMajor = major
	k.Register()
}

// LoadGraphics loads nvidia_modeset and nvidia_drm. AddDRM makes the nodes.
func (k *Kernel) LoadGraphics() {
	k.Modeset = true
	k.Register()
	k.node.Mkdir("/sys/module/nvidia_drm")
}

// Unload unloads the module. As in the kernel, its sysfs directory goes last.
func (k *Kernel) Unload() {
	k.BeginUnload()
	k.node.Must(os.RemoveAll(procDir))
	k.node.Write("/proc/devices", "Character devices:\n  1 mem\n")
	k.node.Must(os.Rename(sysfsDir, "/sys/module/.gone"))
	k.node.Must(os.RemoveAll("/sys/module/.gone"))
}

// BeginUnload leaves the module as it is while its exit function runs.
func (k *Kernel) BeginUnload() { k.setState("going") }

// SteerNVML adds a setting for the simulated NVML; test/sim/nvml.c lists them.
func (k *Kernel) SteerNVML(setting string) {
	k.settings = append(k.settings, setting+"\n")
	k.node.Write(NVMLSettings, strings.Join(k.settings, ""))
}

// UnsteerNVML takes such a setting back.
func (k *Kernel) UnsteerNVML(setting string) {
	k.settings = slices.DeleteFunc(k.settings, func(line string) bool { return line == setting+"\n" })
	k.node.Write(NVMLSettings, strings.Join(k.settings, ""))
}

// NVMLCallers returns the processes that have initialised NVML since the setting "trace".
func (k *Kernel) NVMLCallers() (pids []int) {
	trace, _ := os.ReadFile(NVMLSettings + "-called")
	for word := range strings.FieldsSeq(string(trace)) {
		pid, err := strconv.Atoi(word)
		k.node.Must(err)
		pids = append(pids, pid)
	}
	return pids
}

// Information returns the path of what procfs says of a GPU.
func Information(minor int) string { return procDir + "/gpus/" + BusID(minor) + "/information" }

// AddMIG creates a MIG device, and returns the paths of its capability nodes.
func (k *Kernel) AddMIG(minor, gi, ci int) (giNode, ciNode string) {
	k.SteerNVML(fmt.Sprint("mig ", minor, gi, ci))
	dir, giMinor := fmt.Sprintf("gpu%d/mig/gi%d", minor, gi), migMinor(minor, gi)
	return k.capability(dir+"/access", giMinor, 0o444), k.capability(fmt.Sprintf("%s/ci%d/access", dir, ci), giMinor+1+ci, 0o444)
}

// migMinor is that of a GPU instance's capability. Those of its compute instances follow it.
func migMinor(minor, gi int) int { return 3 + 135*minor + 9*gi }

// RemoveMIG destroys a GPU instance.
func (k *Kernel) RemoveMIG(minor, gi int) {
	k.node.Must(os.RemoveAll(fmt.Sprintf("%s/capabilities/gpu%d/mig/gi%d", procDir, minor, gi)))
}

// AddDRM gives a GPU the two nodes of nvidia_drm, and returns the render node's path.
func (k *Kernel) AddDRM(minor int) string {
	render := fmt.Sprint("renderD", 128+minor)
	for name, number := range map[string]int{fmt.Sprint("card", minor): minor, render: 128 + minor} {
		k.node.Mknod("/dev/dri/"+name, DRMMajor, uint32(number), 0o660)
		k.node.Mkdir("/sys/bus/pci/devices/" + BusID(minor) + "/drm/" + name)
	}
	return "/dev/dri/" + render
}

func (k *Kernel) capability(name string, minor, mode int) string {
	k.node.Write(procDir+"/capabilities/"+name, fmt.Sprintf("DeviceFileMinor: %d\nDeviceFileMode: %d\nDeviceFileModify: 1\n", minor, mode))
	return fmt.Sprint("/dev/nvidia-caps/nvidia-cap", minor)
}
