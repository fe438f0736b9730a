package discover

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	pciDir       = "/sys/bus/pci/devices"
	nvidiaVendor = "0x10de"
	// displayClass starts the class of VGA and 3D controllers. NVIDIA also makes bridges and network cards.
	displayClass = "0x03"
)

// HasHardware is false only for a host that is known to have neither an NVIDIA GPU on its PCI
// bus nor the module. Call it after Module.
func (h *Host) HasHardware() bool {
	if h.root == nil || h.root.Has(sysfsDir, unix.S_IFDIR) || h.root.Has(procDir, unix.S_IFDIR) || !h.root.Has("/sys/bus", unix.S_IFDIR) {
		return true
	}
	return slices.ContainsFunc(h.seen.KernelDir(pciDir), func(address string) bool {
		// These never change, so only the directory is watched.
		vendor, vendorErr := h.root.ReadFile(path.Join(pciDir, address, "vendor"), 64)
		if vendorErr == nil && !strings.HasPrefix(string(vendor), nvidiaVendor) {
			return false
		}
		class, classErr := h.root.ReadFile(path.Join(pciDir, address, "class"), 64)
		return classErr != nil || strings.HasPrefix(string(class), displayClass)
	}) || h.seen.Err() != nil
}
