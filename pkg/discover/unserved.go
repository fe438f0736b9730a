package discover

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	nvidiaVendor = "0x10de"
	// displayClass starts the class of VGA and 3D controllers. NVIDIA also makes bridges and network cards.
	displayClass = "0x03"
)

func unserved(cause, fix string) error { return (&Error{Cause: cause, Fix: fix}).Matching(ErrNoModule) }

var (
	errNoGPU = unserved("this node has no NVIDIA GPU", "if it should have one, check that the card is in this machine; one that is added is noticed")
	errTegra = unserved("this node is a Tegra, such as a Jetson, whose driver is not served", "use NVIDIA's toolkit for its containers")
	errWSL   = unserved("this node runs under WSL, whose driver is not served", "use NVIDIA's toolkit for its containers")
	errVGPU  = unserved("this node's driver is the vGPU manager, whose GPUs are for virtual machines", "run GPU containers inside those")
	errVFIO  = unserved("this node's GPUs are all bound to VFIO, for virtual machines", "to use one in containers, bind it to the nvidia module")
)

// Unserved returns why containers on this host have no use for a driver from us, or nil. That is no
// fault of the host's. Call it after Module, with what that and Install have found, or nil.
// The error holds an [*Error], and matches ErrNoModule.
func (h *Host) Unserved(module *Module, install *Install) error {
	exists := func(file string) bool {
		h.seen.Identity(file)
		_, err := h.root.Stat(file)
		return err == nil
	}
	switch {
	case module != nil && !module.UVM && exists("/sys/module/nvidia_vgpu_vfio"):
		return errVGPU
	case install != nil:
		return nil
	// Its module is named nvidia too. One with a card in a slot has the usual driver, and is served above.
	case exists("/etc/nv_tegra_release"), strings.HasPrefix(h.seen.KernelFile("/sys/devices/soc0/family"), "Tegra"):
		return errTegra
	case h.root.Has(sysfsDir, unix.S_IFDIR), h.root.Has(procDir, unix.S_IFDIR), !h.root.Has("/sys/bus", unix.S_IFDIR):
		return nil
	}
	gpus, passedOn := h.countCards()
	switch {
	case gpus > passedOn, h.seen.Err != nil:
		return nil //nolint:nilerr // a bus that cannot be read may have a GPU
	case gpus > 0:
		return errVFIO
	case exists("/usr/lib/wsl/lib/libcuda.so.1"):
		return errWSL
	}
	return errNoGPU
}

// countCards counts the PCI devices that may be NVIDIA GPUs, and those of them that VFIO holds.
func (h *Host) countCards() (gpus, passedOn int) {
	for _, address := range h.seen.KernelDir(pciDir) {
		// These never change, so only the directory is watched.
		vendor, vendorErr := h.root.ReadFile(path.Join(pciDir, address, "vendor"), 64)
		if vendorErr == nil && !strings.HasPrefix(string(vendor), nvidiaVendor) {
			continue
		}
		if class, err := h.root.ReadFile(path.Join(pciDir, address, "class"), 64); err == nil && !strings.HasPrefix(string(class), displayClass) {
			continue
		}
		gpus++
		link := path.Join(pciDir, address, "driver")
		h.seen.Identity(link)
		if driver, _ := h.root.Readlink(link); strings.Contains(path.Base(driver), "vfio") {
			passedOn++
		}
	}
	return gpus, passedOn
}
