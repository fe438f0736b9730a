package discover

import (
	"bytes"
	"cmp"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ModuleName names one of the kernel modules that NVIDIA's toolkit and libraries load on demand.
type ModuleName string

// The main module, the one that CUDA needs, and the one that graphics need.
const (
	ModuleMain    ModuleName = "nvidia"
	ModuleUVM     ModuleName = "nvidia_uvm"
	ModuleModeset ModuleName = "nvidia_modeset"
)

// ModuleNames lists them in the order in which they are loaded.
// nvidia_drm is left to the host, since it may take over the console.
func ModuleNames() []ModuleName { return []ModuleName{ModuleMain, ModuleUVM, ModuleModeset} }

// Has reports whether a kernel module is loaded. A nil Module has none.
func (m *Module) Has(name ModuleName) bool {
	switch {
	case m == nil:
		return false
	case name == ModuleUVM:
		return m.UVM
	case name == ModuleModeset:
		return slices.ContainsFunc(m.Control, func(node Node) bool { return node.Path == modesetNode })
	}
	return name == ModuleMain
}

// Modprobe is the host's own programs for loading a module. Either may be empty.
type Modprobe struct {
	// Root is the host path of the system that they belong to, and their paths are under it.
	Root string
	// Generic is modprobe, and NVIDIA is nvidia-modprobe.
	Generic, NVIDIA string
}

const maxModuleList = 16 << 20

// Modprobe finds the programs that would load the modules of an install. With
// a nil install it finds them only on a host that shows signs of having a driver.
func (h *Host) Modprobe(install *Install) Modprobe {
	found := Modprobe{Root: "/"}
	if install != nil {
		found.Root = h.linkBase(install.Root)
	}
	find := func(programs ...string) string {
		for _, program := range programs {
			if file, err := h.resolve(found.Root, path.Join(found.Root, program), false); err == nil && h.root.Has(file, unix.S_IFREG) {
				// Not the file itself: modprobe is a link to kmod, which goes by the name that it is called.
				return program
			}
		}
		return ""
	}
	found.NVIDIA = find("/usr/bin/nvidia-modprobe", "/usr/local/bin/nvidia-modprobe", "/opt/bin/nvidia-modprobe")
	if install != nil || found.NVIDIA != "" || h.kernelHasDriver() {
		// The kernel's own choice is the only one that NixOS has.
		found.Generic = find(cmp.Or(h.sysctl("modprobe"), "/sbin/modprobe"), "/sbin/modprobe", "/usr/bin/modprobe")
	}
	return found
}

func (h *Host) sysctl(name string) string {
	value, _ := h.root.ReadFile("/proc/sys/kernel/"+name, unix.PathMax)
	return strings.TrimSpace(string(value))
}

// kernelHasDriver reports whether NVIDIA's modules are installed for the running kernel.
func (h *Host) kernelHasDriver() bool {
	return slices.ContainsFunc([]string{"/", "/run/booted-system/kernel-modules"}, func(top string) bool {
		list := path.Join(top, "lib/modules", h.sysctl("osrelease"), "modules.dep")
		h.seen.Path(list)
		content, _ := h.root.ReadFile(list, maxModuleList)
		// Linux has modules of its own whose names start with nvidia, and Debian calls this one nvidia-current-uvm.
		return bytes.Contains(content, []byte("-uvm.ko"))
	})
}
