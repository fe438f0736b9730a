package discover

import "nri-nvidia-driver/internal/driver/layout"

// hostLayout says where one kind of host keeps its driver. Its directories are
// under root, and may hold wildcards, {version} and {triplet}.
type hostLayout struct {
	root           string
	bin, lib, data []string
	// lib32 holds the libraries of 32-bit programs, and xorg the X server's modules.
	lib32, xorg []string
	// unpacked holds NVIDIA's installer, which has the manifests and data that the host did not install.
	unpacked []string
}

// conventional is the layout under any root that we know nothing else about.
func conventional(root string) hostLayout {
	return hostLayout{
		root: root,
		bin: []string{
			"origBin", "usr/bin", "bin", "usr/sbin", "sbin", "usr/local/bin", "opt/bin", ".",
			"usr/lib/nvidia/current",       // Debian
			"usr/libexec/nvidia/tesla/bin", // Bottlerocket
		},
		lib: []string{
			"usr/lib64", "lib64", "usr/lib/{triplet}", "lib/{triplet}", "usr/lib", "lib", "usr/local/lib", "usr/local/lib64", ".",
			"usr/lib/{triplet}/nvidia/current", // Debian
			"usr/lib/nvidia/tesla",             // Bottlerocket
			"usr/local/glibc/usr/lib",          // Talos 1.12
			"opt/nvidia/current/usr/lib64",     // Flatcar's dynamic install
			"opt/nvidia/{version}/*/usr/lib64", // the same, once "current" has moved on
		},
		data: []string{"etc", "usr/share", "usr/local/share", "share", "."},
		lib32: []string{
			"usr/lib32", "lib32", "usr/lib/{triplet}", "usr/lib", "lib",
			"usr/lib/{triplet}/nvidia/current", // Debian
		},
		unpacked: []string{"opt/nvidia/workdir/nvidia-workdir/NVIDIA-Linux-*-{version}"}, // Flatcar's dynamic install
		xorg: []string{
			"usr/lib/xorg/modules/*", "usr/lib64/xorg/modules/*",
			"usr/lib/nvidia/current", // Debian
		},
	}
}

// knownLayouts are searched in this order when no driver root is given.
var knownLayouts = []hostLayout{
	{
		// NixOS. The programs in bin/ need the store's own loader; those in origBin/ do not.
		root:  "/nix/store",
		bin:   []string{"*-nvidia-x11-{version}*/origBin"},
		lib:   []string{"*-nvidia-x11-{version}*/lib"},
		data:  []string{"*-nvidia-x11-{version}*/share", "*-nvidia-x11-{version}*/etc"},
		lib32: []string{"*-nvidia-x11-{version}*-lib32/lib"},
		xorg:  []string{"*-nvidia-x11-{version}*/lib/xorg/modules/*"},
	},
	conventional("/"), // Talos, Flatcar, Gentoo, Debian, Bottlerocket, Fedora CoreOS
	conventional("/home/kubernetes/bin/nvidia"), // COS on GKE
	conventional("/var/lib/nvidia"),             // plain COS
	conventional(layout.GKEDir),                 // rented GPU machines
	conventional(layout.OperatorRoot),           // a driver container
	conventional(layout.NixDriverDir),           // NixOS's link farm, which may hold another version
}
