package node

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/test/fixture/elftest"
)

// Host is an operating system's way of laying out the driver. {V} in a path is
// the version.
type Host struct {
	Name, ID string
	// Bin gets the programs and Lib the libraries. OptiX's data goes to Data, or else to Lib.
	Bin, Lib, Data string
	// Links maps links to their targets.
	Links map[string]string
	// Before and After add what else is particular to the host.
	Before, After func(n *Node, version string)
}

var multiarch = "/usr/lib/" + elffile.Native().Triplet()

// The hosts that need no flags.
var (
	Talos113 = &Host{Name: "Talos 1.13", ID: "talos", Bin: "/usr/local/bin", Lib: "/usr/local/lib", Data: "/usr/local/share/nvidia",
		Links: map[string]string{"/usr/local/lib64": "lib", "/usr/bin/nvidia-smi": "/usr/local/bin/nvidia-smi"},
		After: neighbours("/usr/local/lib")}
	Talos112 = &Host{Name: "Talos 1.12", ID: "talos", Bin: "/usr/local/bin", Lib: "/usr/local/glibc/usr/lib",
		Links: map[string]string{"/usr/local/glibc/lib": "usr/lib"},
		After: func(n *Node, version string) {
			neighbours("/usr/local/glibc/usr/lib")(n, version)
			n.Copy(Tools+"/roots/image/etc/ld.so.cache", "/etc/ld.so.cache") // lists no driver
		}}
	Flatcar = &Host{Name: "Flatcar dynamic", ID: "flatcar", Bin: "/opt/bin", Lib: "/opt/nvidia/{V}/6.6.1-flatcar/usr/lib64",
		Data:  "/opt/nvidia/workdir/nvidia-workdir/NVIDIA-Linux-x86_64-{V}",
		Links: map[string]string{"/opt/nvidia/current": "{V}/6.6.1-flatcar"},
		Before: func(n *Node, _ string) {
			n.CopyLibraries(OlderVersion, "/opt/nvidia/"+OlderVersion+"/6.6.1-flatcar/usr/lib64")
		},
		After: neighbours("/opt/nvidia/current/usr/lib64")}
	FlatcarBakery = &Host{Name: "Flatcar bakery sysext", ID: "flatcar", Bin: "/opt/bin", Lib: Flatcar.Lib, Data: Flatcar.Data,
		Links: map[string]string{"/opt/nvidia/current": "{V}/6.6.1-flatcar", "/usr/bin/nvidia-smi": "/opt/bin/nvidia-smi"},
		After: func(n *Node, _ string) {
			n.Must(unix.Mount("overlay", "/usr", "overlay", unix.MS_RDONLY, "lowerdir=/opt/nvidia/current/usr:/usr"))
			n.Ldconfig("/usr/lib64")
		}}
	// FlatcarPrebuilt is built without X, so its Vulkan manifests name EGL's library.
	FlatcarPrebuilt = &Host{Name: "Flatcar prebuilt sysext", ID: "flatcar", Bin: "/usr/bin", Lib: "/usr/lib64", Data: "/usr/share/nvidia",
		After: func(n *Node, _ string) {
			n.removeAll("/usr/lib64/libGLX_nvidia.*")
			withoutX := strings.NewReplacer("libGLX", "libEGL").Replace
			n.Write("/usr/share/vulkan/icd.d/nvidia_icd.json", withoutX(vulkanManifest("")))
			n.Write("/usr/share/vulkan/implicit_layer.d/nvidia_layers.json", withoutX(vulkanLayers))
		}}
	// COS has the driver in the host's loader cache, though it is under a root of its own.
	COS = &Host{Name: "COS", ID: "cos", Bin: gkeRoot + "/bin", Lib: gkeRoot + "/lib64", Data: gkeRoot + "/share/nvidia",
		After: func(n *Node, _ string) {
			n.Write(gkeRoot+"/vulkan/icd.d/nvidia_icd.json", vulkanManifest(""))
			n.Write(gkeRoot+"/vulkan/implicit_layer.d/nvidia_layers.json", vulkanLayers)
			n.Ldconfig(gkeRoot + "/lib64")
		}}
	PlainCOS = &Host{Name: "plain COS", ID: "cos", Bin: "/var/lib/nvidia/bin", Lib: "/var/lib/nvidia/lib64", Data: "/var/lib/nvidia/share/nvidia",
		Before: func(n *Node, _ string) { n.Mount("/var/lib/nvidia", unix.MS_NOEXEC, "") },
		After:  func(n *Node, _ string) { n.Ldconfig("/var/lib/nvidia/lib64") }}
	// Rented has the driver as one mount, as GKE gives it to a container.
	Rented = &Host{Name: "usr-local-nvidia", ID: "ubuntu", Bin: "/usr/local/nvidia/bin", Lib: "/usr/local/nvidia/lib64",
		Before: func(n *Node, _ string) { n.Mount("/usr/local/nvidia", 0, "") },
		After: func(n *Node, _ string) {
			n.Write("/usr/local/nvidia/share/vulkan/icd.d/nvidia_icd.json", vulkanManifest("/usr/local/nvidia/lib64/"))
		}}
	Gentoo    = &Host{Name: "Gentoo", ID: "gentoo", Bin: "/usr/bin", Lib: "/usr/lib64", Before: twins32}
	GentooOpt = &Host{Name: "Gentoo with opt", ID: "gentoo", Bin: "/opt/bin", Lib: "/usr/lib64", Before: twins32}
	Debian    = &Host{Name: "Debian", ID: "debian", Bin: "/usr/lib/nvidia/current", Lib: multiarch + "/nvidia/current",
		Links: map[string]string{"/usr/bin/nvidia-smi": "/etc/alternatives/nvidia--nvidia-smi", "/etc/alternatives/nvidia--nvidia-smi": "/usr/lib/nvidia/current/nvidia-smi"},
		After: func(n *Node, version string) {
			core := "/libnvidia-glcore.so." + version
			n.Must(os.Rename(multiarch+"/nvidia/current"+core, multiarch+core))
		}}
	NixOS = &Host{Name: "NixOS", ID: "nixos", Bin: nixDriver + "-bin/origBin", Lib: nixDriver + "/lib",
		Links: map[string]string{"/run/opengl-driver": "/nix/store/a0-nvidia-x11-" + NewerVersion + "-6.6.1"},
		After: func(n *Node, version string) {
			// A rebuild has moved the links on to a driver whose module is not loaded.
			n.CopyLibraries(NewerVersion, "/nix/store/a0-nvidia-x11-"+NewerVersion+"-6.6.1/lib")
			n.Copy(DriverFile(NewerVersion, "nvidia-smi"), "/nix/store/a0-nvidia-x11-"+NewerVersion+"-6.6.1-bin/origBin/nvidia-smi")
			out := strings.ReplaceAll(nixDriver, "{V}", version)
			n.Write(out+"/share/vulkan/icd.d/nvidia_icd."+elffile.Native().String()+".json", vulkanManifest(out+"/lib/"))
			n.Must(os.Chmod("/nix/store", os.ModeSticky|0o775))
		}}
	Bottlerocket = &Host{Name: "Bottlerocket", ID: "bottlerocket", Bin: "/usr/bin", Lib: "/usr/lib",
		Links:  map[string]string{"/usr/libexec/nvidia/tesla/bin/nvidia-smi": "../../../../bin/nvidia-smi", "/usr/lib/nvidia/tesla/libcuda.so.{V}": "../../libcuda.so.{V}"},
		Before: sysroot,
		After: func(n *Node, version string) {
			neighbours("/usr/lib")(n, version)
			n.Write("/usr/lib/"+BuiltInDLSS, string(elftest.Library{}.Bytes()))
		}}
	Bottlerocket535 = &Host{Name: "Bottlerocket tesla", ID: "bottlerocket", Bin: "/usr/libexec/nvidia/tesla/bin", Lib: "/usr/lib/nvidia/tesla", Before: sysroot}
	FedoraCoreOS    = &Host{Name: "Fedora CoreOS", ID: "fedora", Bin: "/usr/bin", Lib: "/usr/lib64",
		Links: map[string]string{"/opt": "var/opt", "/usr/local": "../var/usrlocal"},
		After: func(n *Node, _ string) {
			n.Write("/usr/share/vulkan/icd.d/nvidia_icd."+elffile.Native().String()+".json", vulkanManifest("/usr/lib64/"))
		}}
	// DriverContainer mounts a whole root, in which absolute links start at its top.
	DriverContainer = &Host{Name: "driver container", ID: "ubuntu", Bin: "/run/nvidia/driver/usr/libexec", Lib: "/run/nvidia/driver" + multiarch,
		Links: map[string]string{"/run/nvidia/driver/usr/bin/nvidia-smi": "/usr/libexec/nvidia-smi"},
		Before: func(n *Node, _ string) {
			n.Mount("/run/nvidia/driver", 0, "")
			n.Mkdir("/run/nvidia/driver/dev")
		}}

	// Hosts lists those that have a whole driver.
	Hosts = []*Host{Talos113, Talos112, Flatcar, FlatcarBakery, FlatcarPrebuilt, COS, PlainCOS, Rented, Gentoo, GentooOpt, Debian, NixOS, Bottlerocket, Bottlerocket535, FedoraCoreOS, DriverContainer}

	// UbuntuHeadless has no nvidia-smi, and a library that an older driver has left.
	UbuntuHeadless = &Host{Name: "Ubuntu headless", ID: "ubuntu", Bin: "/usr/bin", Lib: multiarch,
		After: func(n *Node, _ string) {
			n.removeAll("/usr/bin/nvidia-smi")
			n.Copy(DriverFile(OlderVersion, "libnvidia-ml.so.1"), multiarch+"/libnvidia-ml.so."+OlderVersion)
		}}

	// RealDebian has Debian's own packages in place of the simulated user space.
	RealDebian = &Host{Name: "Debian packages", ID: "debian"}
)

const (
	// BuiltInDLSS has a version of its own and no SONAME. Bottlerocket has it, as with driver 620.
	BuiltInDLSS = "libnvidia-ngx-builtin-dlssd.so.310.9.0"

	nixDriver    = "/nix/store/z9-nvidia-x11-{V}-6.6.1"
	gkeRoot      = "/home/kubernetes/bin/nvidia"
	vulkanLayers = `{"file_format_version": "1.0.0", "layer": {"name": "VK_LAYER_NV_optimus", "library_path": "libGLX_nvidia.so.0"}}`
)

// Install lays out a version of the driver's files, and returns the version.
func (h *Host) Install(n *Node, version string) string {
	fill := func(text string) string { return strings.ReplaceAll(text, "{V}", version) }
	n.Change(func() {
		if h == RealDebian {
			version = installRealDebian(n)
			return
		}
		if h.Before != nil {
			h.Before(n, version)
		}
		n.CopyLibraries(version, fill(h.Lib))
		n.Copy(DriverFile(version, "nvoptix.bin"), fill(cmp.Or(h.Data, h.Lib))+"/nvoptix.bin")
		for _, program := range []string{"nvidia-cuda-mps-control", "nvidia-smi"} {
			n.Copy(DriverFile(version, program), fill(h.Bin)+"/"+program)
		}
		for link, target := range h.Links {
			n.Link(fill(target), fill(link))
		}
		if h.After != nil {
			h.After(n, version)
		}
	})
	return version
}

// DriverFile returns the path of one file of a simulated driver.
func DriverFile(version, name string) string { return Tools + "/driver-" + version + "/" + name }

// CopyLibraries copies a simulated driver's libraries and their links.
func (n *Node) CopyLibraries(version, dir string) {
	for _, file := range n.Glob(DriverFile(version, "lib*")) {
		if target, err := os.Readlink(file); err == nil {
			n.Link(target, filepath.Join(dir, filepath.Base(file)))
		} else {
			n.Copy(file, filepath.Join(dir, filepath.Base(file)))
		}
	}
}

func (n *Node) removeAll(pattern string) {
	for _, file := range n.Glob(pattern) {
		n.Must(os.Remove(file))
	}
}

func installRealDebian(n *Node) string {
	n.Must(os.CopyFS("/", os.DirFS(Tools+"/debian")))
	for link, target := range Debian.Links {
		n.Link(target, link)
	}
	files := n.Glob(Debian.Lib + "/libnvidia-ml.so.*.*")
	n.Ldconfig(Debian.Lib)
	return strings.TrimPrefix(filepath.Base(files[0]), "libnvidia-ml.so.")
}

// neighbours puts what must stay out of containers beside the driver.
func neighbours(dir string) func(*Node, string) {
	return func(n *Node, version string) {
		filler := n.Read(Tools + "/roots/build/filler")
		for file, soname := range map[string]string{"libc.so.7": "libc.so.7", "libEGL.so." + version: "libEGL.so.1", "libOpenCL.so.1.0.0": "libOpenCL.so.1", "libnvidia-container.so.1": "libother.so.1"} {
			n.Write(dir+"/"+file, strings.ReplaceAll(filler, "libfill000.so.1", (soname + strings.Repeat("\x00", 15))[:15]))
		}
	}
}

// twins32 puts files that say they are 32-bit under the driver's names.
func twins32(n *Node, version string) {
	for _, name := range []string{"libcuda.so.", "libnvidia-ml.so.", "libnvidia-only32.so."} {
		n.Write("/usr/lib/"+name+version, strings.Replace(n.Read(DriverFile(version, "libcuda.so.1")), "\x7fELF\x02", "\x7fELF\x01", 1))
	}
}

func sysroot(n *Node, _ string) {
	dir := elffile.Native().String() + "-bottlerocket-linux-gnu/sys-root"
	n.Mkdir("/" + dir)
	n.Must(os.Rename("/usr", "/"+dir+"/usr"))
	n.Link(dir+"/usr", "/usr")
}

func vulkanManifest(libDir string) string {
	return `{"file_format_version": "1.0.0", "ICD": {"library_path" : "` + libDir + `libGLX_nvidia.so.0", "api_version": "1.3.277"}}`
}
