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

	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/pkg/discover"
)

// The kinds of spec that we write.
const (
	KindGPU        = "nvidia.com/gpu"
	KindManagement = "management.nvidia.com/gpu"
)

// Catalog holds the edits for a driver and for each of its devices. It is
// immutable, and so is all that its methods return. The zero value has no devices.
type Catalog struct {
	driver *discover.Driver
	hook   string
	// files is the part of common that holds no device and no socket.
	files, common specs.ContainerEdits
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
	// MIG is set if it is such a part.
	MIG *discover.MIGDevice
}

// Err returns why a GPU or a MIG device is unusable, or nil.
func (d *Device) Err() error {
	if len(d.GPUs) == 0 {
		return nil
	}
	return cmp.Or(d.GPUs[0].Err(), d.GPUs[0].MIGErr(d.MIG))
}

// Describe builds the catalog of a driver, given the host paths of its
// published usr directory and of the hook.
func Describe(driver *discover.Driver, usr, hook string) *Catalog {
	driver = cmp.Or(driver, &discover.Driver{})
	c := &Catalog{
		driver: driver, hook: hook, byName: map[string]*Device{}, byMinor: map[uint32]*Device{}, classes: map[discover.Class]*Device{},
	}
	install := installArgs(driver, usr)
	c.files = specs.ContainerEdits{Hooks: hookCall(hook, install)}
	c.common = specs.ContainerEdits{DeviceNodes: deviceNodes(driver.Control...), Hooks: hookCall(hook, install, daemonArgs(driver, hook))}
	all := &Device{}
	for i := range driver.GPUs {
		c.addGPU(&driver.GPUs[i], all)
	}
	c.add(all, "all")
	for _, class := range discover.Classes() {
		edits := specs.ContainerEdits{DeviceNodes: deviceNodes(driver.Classes[class]...), Hooks: shareHooks(driver, class, hook)}
		if len(edits.DeviceNodes) > 0 || (class == discover.ClassMPS && edits.Hooks != nil) {
			c.classes[class] = &Device{Edits: edits}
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

// Files returns the edits for a container that gets the driver's files and nothing else.
func (c *Catalog) Files() specs.ContainerEdits { return c.files }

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
	for i, mig := range gpu.MIG {
		part := &Device{GPUs: whole.GPUs, MIG: &gpu.MIG[i], Edits: specs.ContainerEdits{DeviceNodes: deviceNodes(gpu.Node, mig.Capabilities[0], mig.Capabilities[1])}}
		if mig.Graphics {
			part.Edits.DeviceNodes = append(part.Edits.DeviceNodes, deviceNodes(gpu.DRM...)...)
		}
		if mig.UUID != "" && mig.Index >= 0 {
			c.add(part, fmt.Sprintf("%d:%d", gpu.Index, mig.Index))
		}
		c.add(part, mig.UUID)
		c.byName[strings.ToLower(fmt.Sprintf("MIG-%s/%d/%d", gpu.UUID, mig.GPUInstance, mig.ComputeInstance))] = part
		if mig.Fault == "" {
			nodes = append(nodes, part.Edits.DeviceNodes...)
		}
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

// Spec returns the spec of KindGPU or KindManagement, at the lowest version of
// the format that fits.
func (c *Catalog) Spec(kind string) (*specs.Spec, error) {
	spec := &specs.Spec{Kind: kind, ContainerEdits: c.common}
	add := func(name string, device *Device) {
		if device != nil && len(device.GPUs) > 0 && device.Err() == nil {
			spec.Devices = append(spec.Devices, specs.Device{Name: name, ContainerEdits: c.specEdits(device)})
		}
	}
	switch kind {
	case KindGPU:
		for _, name := range c.names {
			add(name, c.Device(name))
		}
	case KindManagement:
		add("all", c.management)
	default:
		return nil, fmt.Errorf("unknown kind %q; use %s or %s", kind, KindGPU, KindManagement)
	}
	// The driver with no GPU. CDI allows no device without edits.
	if control := c.common.DeviceNodes; len(control) > 0 && (kind == KindGPU || len(spec.Devices) == 0) {
		edits := specs.ContainerEdits{DeviceNodes: control[:1]}
		spec.Devices = append(spec.Devices, specs.Device{Name: "none", ContainerEdits: edits})
	}
	if len(spec.Devices) == 0 {
		return nil, &discover.Error{
			Cause: "the driver has no device node, and a CDI spec needs one",
			Fix:   "describe a driver that discover.Find has returned",
		}
	}
	if c.common.Hooks[0].Path == "" {
		return nil, &discover.Error{Cause: "the hook has no path", Fix: "give its host path to Describe"}
	}
	var err error
	spec.Version, err = specs.MinimumRequiredVersion(spec)
	return spec, err
}
