package discover

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

// The numbers that the driver fixes.
const (
	nvidiaMajor  = 195
	maxGPUMinor  = 247
	modesetMinor = 254
	controlMinor = 255
)

const modesetNode = "/dev/nvidia-modeset"

// Node is a character device, with the numbers that the kernel uses now.
type Node struct {
	Path  string `json:"path"`
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
	// Mode, UID and GID are what the module's options prescribe for a new node.
	// Mode is 0 while that is unknown.
	Mode fs.FileMode `json:"-"`
	UID  uint32      `json:"-"`
	GID  uint32      `json:"-"`
}

// IsGPU reports whether a character device is a GPU, with or without a driver.
func IsGPU(major, minor int64) bool {
	return major == nvidiaMajor && 0 <= minor && minor <= maxGPUMinor
}

// Class names a kind of device that reaches past one GPU.
type Class string

// The device classes.
const (
	ClassMIGConfig  Class = "mig-config"
	ClassMIGMonitor Class = "mig-monitor"
	ClassIMEX       Class = "imex"
	ClassNVSwitch   Class = "nvswitch"
	ClassInfiniBand Class = "infiniband"
	ClassGDS        Class = "gds"
	ClassGDRCopy    Class = "gdrcopy"
	// ClassMPS has no node. It is the host's MPS daemon, whose clients are not isolated from each other.
	ClassMPS Class = "mps"
)

// Classes lists every device class.
func Classes() []Class {
	return []Class{ClassMIGConfig, ClassMIGMonitor, ClassIMEX, ClassNVSwitch, ClassInfiniBand, ClassGDS, ClassGDRCopy, ClassMPS}
}

// classPatterns lists the nodes that other programs create. Only those that exist are offered.
var classPatterns = []struct {
	class   Class
	pattern string
	// driver is the name in /proc/devices, where the major changes between loads.
	driver string
}{
	{ClassIMEX, "/dev/nvidia-caps-imex-channels/channel[0-9]*", "nvidia-caps-imex-channels"},
	{ClassNVSwitch, "/dev/nvidia-nvswitch*", "nvidia-nvswitch"},
	{ClassInfiniBand, "/dev/infiniband/uverbs*", ""},
	{ClassInfiniBand, "/dev/infiniband/rdma_cm", ""},
	{ClassGDS, "/dev/nvidia-fs*", ""},
	{ClassGDRCopy, "/dev/gdrdrv", "gdrdrv"},
}

// Nodes lists every device node of the module once.
func (m *Module) Nodes() []Node {
	nodes := slices.Clone(m.Control)
	for _, gpu := range m.GPUs {
		nodes = append(append(nodes, gpu.Node), gpu.DRM...)
		for _, mig := range gpu.MIG {
			nodes = append(nodes, mig.Capabilities[:]...)
		}
	}
	for _, class := range m.Classes {
		nodes = append(nodes, class...)
	}
	slices.SortFunc(nodes, func(a, b Node) int { return strings.Compare(a.Path, b.Path) })
	return slices.Compact(nodes)
}

// majors maps the names of character drivers to their numbers.
type majors map[string]uint32

func parseMajors(procDevices string) majors {
	found := majors{}
	characterDevices, _, _ := strings.Cut(procDevices, "Block devices:")
	for line := range strings.Lines(characterDevices) {
		number, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if major, err := strconv.ParseUint(number, 10, 32); err == nil {
			found[name] = uint32(major)
		}
	}
	return found
}

func (h *Host) controlNodes(majors majors) []Node {
	nodes := []Node{h.moduleNode("/dev/nvidiactl", nvidiaMajor, controlMinor)}
	if major, ok := majors["nvidia-uvm"]; ok {
		nodes = append(nodes,
			Node{Path: "/dev/nvidia-uvm", Major: major, Minor: 0, Mode: 0o666},
			Node{Path: "/dev/nvidia-uvm-tools", Major: major, Minor: 1, Mode: 0o666})
	}
	// Before driver 545, /proc/devices does not list it.
	_, listed := majors["nvidia-modeset"]
	if (listed || h.seen.KernelFile("/sys/module/nvidia_modeset/version") != "") && h.checkInitState("nvidia_modeset") == nil {
		nodes = append(nodes, h.moduleNode(modesetNode, nvidiaMajor, modesetMinor))
	}
	return nodes
}

func (h *Host) classNodes(majors majors) map[Class][]Node {
	classes := map[Class][]Node{}
	for class, name := range map[Class]string{ClassMIGConfig: "config", ClassMIGMonitor: "monitor"} {
		if nodes := h.capability(procDir+"/capabilities/mig/"+name, majors); nodes != nil {
			classes[class] = nodes
		}
	}
	for _, known := range classPatterns {
		for _, node := range h.existingNodes(known.pattern) {
			// A node left from an earlier load may lead to an unrelated driver.
			if known.driver == "" || node.Major == majors[known.driver] {
				classes[known.class] = append(classes[known.class], node)
			}
		}
	}
	return classes
}

// moduleNode describes a node whose owner and mode the module's options set.
func (h *Host) moduleNode(path string, major, minor uint32) Node {
	node := Node{Path: path, Major: major, Minor: minor}
	if params := h.fields(procDir + "/params"); params != nil {
		node.Mode = fs.FileMode(number(params["DeviceFileMode"], 0o666)).Perm()
		node.UID = number(params["DeviceFileUID"], 0)
		node.GID = number(params["DeviceFileGID"], 0)
	}
	return node
}

// capability returns the node of a MIG capability file, if it has one.
func (h *Host) capability(file string, majors majors) []Node {
	fields := h.fields(file)
	minor, err := strconv.ParseUint(fields["DeviceFileMinor"], 10, 32)
	major, registered := majors["nvidia-caps"]
	if err != nil || !registered {
		return nil
	}
	mode := fs.FileMode(number(fields["DeviceFileMode"], 0o400)).Perm()
	return []Node{{Path: fmt.Sprint("/dev/nvidia-caps/nvidia-cap", minor), Major: major, Minor: uint32(minor), Mode: mode}}
}

func (h *Host) existingNodes(pattern string) []Node {
	var nodes []Node
	for _, path := range rootfs.Glob(pattern, h.list) {
		h.seen.DeviceNode(path)
		if info, err := h.root.Stat(path); err == nil && info.Is(unix.S_IFCHR) {
			nodes = append(nodes, Node{
				Path: path, Major: info.Rdev_major, Minor: info.Rdev_minor,
				Mode: fs.FileMode(info.Mode).Perm(), UID: info.Uid, GID: info.Gid,
			})
		}
	}
	return nodes
}

func number(decimal string, fallback uint32) uint32 {
	if value, err := strconv.ParseUint(decimal, 10, 32); err == nil {
		return uint32(value)
	}
	return fallback
}
