// Package cdi describes a published driver in the terms of the Container
// Device Interface. It is the only description of what a container gets: the
// spec files and the NRI adjustments both come from a [Catalog].
package cdi

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"tags.cncf.io/container-device-interface/pkg/cdi"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/internal/tree"
	"nri-nvidia-driver/pkg/discover"
)

// The kinds of spec that we write.
const (
	KindGPU        = "nvidia.com/gpu"
	KindManagement = "management.nvidia.com/gpu"
)

// The hook runs within the container's CPU limit, so this is generous.
const hookTimeoutSeconds = 60

// Catalog holds the edits for a driver and for each of its devices. It is
// immutable, and so is all that its methods return. The zero value has no devices.
type Catalog struct {
	driver *discover.Driver
	common specs.ContainerEdits
	// names lists the devices of KindGPU in order; byName also has their aliases, in lower case.
	names      []string
	byName     map[string]*Device
	byMinor    map[uint32]*Device
	classes    map[discover.Class]*Device
	management *Device
}

// Device is what one name stands for.
type Device struct {
	Edits specs.ContainerEdits
	// GPUs are those that the device is, or is a part of.
	GPUs []*discover.GPU
}

// Describe builds the catalog of a driver, given the host paths of its
// published usr directory and of the hook.
func Describe(driver *discover.Driver, usr, hook string) *Catalog {
	driver = cmp.Or(driver, &discover.Driver{})
	c := &Catalog{
		driver: driver, byName: map[string]*Device{}, byMinor: map[uint32]*Device{}, classes: map[discover.Class]*Device{},
	}
	c.common = specs.ContainerEdits{
		DeviceNodes: deviceNodes(driver.Control...),
		// Private, or a container with a shared root would leak the binds back to the host.
		Mounts: append([]*specs.Mount{bind(usr, tree.ContainerDir, "rbind", "ro")}, shares(driver, "")...),
		Hooks:  []*specs.Hook{installHook(driver, usr, hook)},
	}
	all := &Device{}
	for i := range driver.GPUs {
		c.addGPU(&driver.GPUs[i], all)
	}
	c.add(all, "all")
	for _, class := range discover.Classes() {
		if nodes := driver.Classes[class]; len(nodes) > 0 {
			c.classes[class] = &Device{Edits: specs.ContainerEdits{DeviceNodes: deviceNodes(nodes...), Mounts: shares(driver, class)}}
		}
	}
	for _, node := range driver.Classes[discover.ClassIMEX] {
		c.byName["imex/"+strings.TrimPrefix(path.Base(node.Path), "channel")] = &Device{Edits: specs.ContainerEdits{DeviceNodes: deviceNodes(node)}}
	}
	c.management = &Device{GPUs: all.GPUs, Edits: specs.ContainerEdits{DeviceNodes: union(all.Edits.DeviceNodes, deviceNodes(slices.Concat(
		driver.Classes[discover.ClassMIGConfig], driver.Classes[discover.ClassMIGMonitor], driver.Classes[discover.ClassNVSwitch],
		driver.Classes[discover.ClassIMEX], driver.Capabilities)...))}}
	return c
}

// Driver returns the driver that is described.
func (c *Catalog) Driver() *discover.Driver {
	if c.driver == nil {
		return &discover.Driver{}
	}
	return c.driver
}

// Common returns the edits for every container that gets the driver.
func (c *Catalog) Common() specs.ContainerEdits { return c.common }

// Device finds a device by index, UUID, GPU:MIG pair, PCI address, "imex/N" or
// "all", in any letter case. It returns nil for an unknown name.
func (c *Catalog) Device(name string) *Device { return c.byName[strings.ToLower(name)] }

// GPU finds a whole GPU by the minor number of its node, or returns nil.
func (c *Catalog) GPU(minor uint32) *Device { return c.byMinor[minor] }

// Class returns all devices of a class, or nil if the host has none.
func (c *Catalog) Class(class discover.Class) *Device { return c.classes[class] }

// Management returns the one device of KindManagement.
func (c *Catalog) Management() *Device { return c.management }

func (c *Catalog) addGPU(gpu *discover.GPU, all *Device) {
	whole := &Device{GPUs: []*discover.GPU{gpu}, Edits: specs.ContainerEdits{DeviceNodes: deviceNodes(gpu.Node)}}
	// DRM nodes reach the whole GPU, so a MIG instance gets them only if it was made for graphics.
	if !gpu.MIGMode {
		whole.Edits.DeviceNodes = append(whole.Edits.DeviceNodes, deviceNodes(gpu.DRM...)...)
	}
	c.byMinor[gpu.Node.Minor] = whole
	c.add(whole, strconv.Itoa(gpu.Index), gpu.UUID)
	// nvidia-smi prints the PCI domain with eight digits.
	c.byName[gpu.BusID], c.byName["0000"+gpu.BusID] = whole, whole
	nodes := slices.Clone(whole.Edits.DeviceNodes)
	for _, mig := range gpu.MIG {
		part := &Device{GPUs: whole.GPUs, Edits: specs.ContainerEdits{DeviceNodes: deviceNodes(gpu.Node, mig.Capabilities[0], mig.Capabilities[1])}}
		if mig.Graphics {
			part.Edits.DeviceNodes = append(part.Edits.DeviceNodes, deviceNodes(gpu.DRM...)...)
		}
		if mig.UUID != "" {
			c.add(part, fmt.Sprintf("%d:%d", gpu.Index, mig.Index), mig.UUID)
		}
		c.byName[strings.ToLower(fmt.Sprintf("MIG-%s/%d/%d", gpu.UUID, mig.GPUInstance, mig.ComputeInstance))] = part
		nodes = append(nodes, part.Edits.DeviceNodes...)
	}
	// A dead GPU fails only the containers that name it.
	if gpu.Fault == "" {
		all.GPUs = append(all.GPUs, gpu)
		all.Edits.DeviceNodes = append(all.Edits.DeviceNodes, union(nodes)...)
	}
}

func (c *Catalog) add(device *Device, names ...string) {
	for _, name := range names {
		if name != "" {
			c.names = append(c.names, name)
			c.byName[strings.ToLower(name)] = device
		}
	}
}

func deviceNodes(nodes ...discover.Node) []*specs.DeviceNode {
	described := make([]*specs.DeviceNode, len(nodes))
	for i, node := range nodes {
		// The device cgroup is what guards a node. The host's mode would only
		// lock out a container that does not run as root.
		described[i] = &specs.DeviceNode{
			Path: node.Path, Type: "c", Major: int64(node.Major), Minor: int64(node.Minor),
			FileMode: new(fs.FileMode(0o666)), Permissions: "rw",
		}
	}
	return described
}

// union keeps the first node of each path.
func union(lists ...[]*specs.DeviceNode) []*specs.DeviceNode {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Concat(lists...), func(node *specs.DeviceNode) bool {
		repeated := seen[node.Path]
		seen[node.Path] = true
		return repeated
	})
}

func bind(source, destination string, options ...string) *specs.Mount {
	return &specs.Mount{HostPath: source, ContainerPath: destination, Type: "bind", Options: append(options, "rprivate", "nosuid", "nodev")}
}

func shares(driver *discover.Driver, class discover.Class) []*specs.Mount {
	var mounts []*specs.Mount
	for _, share := range driver.Shares {
		access := "ro"
		if share.Writable {
			access = "rw"
		}
		if share.Class == class {
			mounts = append(mounts, bind(share.Source, share.Destination, "bind", access, "noexec"))
		}
	}
	return mounts
}

func installHook(driver *discover.Driver, usr, hook string) *specs.Hook {
	args := []string{tree.HookName, "install", "--tree", usr}
	// Forward compatibility fails on consumer GPUs. The model is known even without NVML.
	if !slices.ContainsFunc(driver.GPUs, func(gpu discover.GPU) bool {
		names := strings.ToLower(gpu.Brand + " " + gpu.Model)
		return strings.Contains(names, "geforce") || strings.Contains(names, "titan")
	}) {
		args = append(args, "--cuda-compat-for", driver.Version)
	}
	return &specs.Hook{
		HookName: cdi.CreateContainerHook, Path: hook, Args: args, Timeout: new(hookTimeoutSeconds),
		// With no environment of its own, a hook may inherit the container's.
		Env: []string{"GOMAXPROCS=1"},
	}
}
