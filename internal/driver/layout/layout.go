// Package layout names each path that several packages must agree on: in a published driver, in a container and on the host.
package layout

import (
	"path"
	"slices"
	"strings"
)

const (
	// ContainerDir is where a container sees a generation's usr. No package
	// owns it, so installing one never meets a mount point.
	ContainerDir = "/usr/lib/nri-nvidia-driver"

	// SocketDir has a container's relays, where they are not mounted in a daemon's own place.
	SocketDir = ContainerDir + ".d"

	// Bin, Lib, Lib32 and Share are the directories of a generation's usr.
	Bin   = "bin"
	Lib   = "lib64"
	Lib32 = "lib32"
	Share = "share"

	// XorgDir and WineDir are under Lib. Proton looks for the DLLs there, beside libGLX_nvidia.
	XorgDir = "xorg/modules"
	WineDir = "nvidia/wine"
	// XorgConfig is under Share.
	XorgConfig = "X11/xorg.conf.d/nvidia-drm-outputclass.conf"

	// IndirectGLX is the one link to a library that is neither its SONAME nor a linker's name.
	IndirectGLX = "libGLX_indirect.so.0"

	// MountSource names each tmpfs of ours in the mount table.
	MountSource = "nri-nvidia-driver"

	// Marker is an empty file in a generation's usr and beside our sockets in OperatorRoot, by which discovery knows them for ours.
	Marker = ".nri-nvidia-driver"

	// NoCompatMarker is another in the usr, on a node with a GPU on which CUDA's compat libraries fail.
	NoCompatMarker = ".no-cuda-compat"

	// StateDir is the state directory's default host path.
	StateDir = "/run/nri-nvidia-driver"

	// OperatorRoot is the host path where NVIDIA's operator, device plugin and
	// DRA driver look for a driver.
	OperatorRoot = "/run/nvidia/driver"

	// UdevDir and CuFileConfig are what GPUDirect Storage needs of the host, at the same paths.
	UdevDir      = "/run/udev"
	CuFileConfig = "/etc/cufile.json"

	// GKEDir is where GKE mounts the driver in a container, and so where many programs look.
	GKEDir = "/usr/local/nvidia"
	// NixDriverDir is where programs that Nix builds look for a graphics driver.
	NixDriverDir = "/run/opengl-driver"

	HookName = "nri-nvidia-hook"
	// AllottedFlag marks the hook of a container that our device plugin has given a GPU. No pod can add a hook.
	AllottedFlag = "--allotted"
	// OptionalFlag lets a container start without the driver where the hook cannot add it.
	OptionalFlag = "--optional"
	// HookErrorFile then says why. It is in the container's /dev, which has room even on a full disk.
	HookErrorFile = "/dev/nri-nvidia-driver.error"
)

// InstalledBy returns the host path of the tree that a hook's arguments install, or "" for any other hook.
func InstalledBy(args []string) string {
	if len(args) < 4 || !slices.Equal(args[:3], []string{HookName, "install", "--tree"}) {
		return ""
	}
	return args[3]
}

// SamePlace spells a path with a final slash, and /var/run as the /run that it links to.
func SamePlace(file string) string {
	file = strings.TrimSuffix(path.Clean(file), "/") + "/"
	if rest, ok := strings.CutPrefix(file, "/var/run/"); ok {
		return "/run/" + rest
	}
	return file
}

// Within reports whether a path is a directory or lies under it, by their names alone.
func Within(file, dir string) bool { return strings.HasPrefix(SamePlace(file), SamePlace(dir)) }

// BackEnds are the paths, under a library directory, at which GBM and VDPAU look for a library.
var BackEnds = [...]struct{ Path, Library string }{
	{"gbm/nvidia-drm_gbm.so", "libnvidia-allocator.so.1"},
	{"vdpau/libvdpau_nvidia.so.1", "libvdpau_nvidia.so.1"},
}
