//go:build node

package e2e

// Wherever a program finds one of the driver's libraries, it finds all, in one version.

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/test/node"
)

const (
	compiler     = "libnvidia-ptxjitcompiler.so"
	hostCompiler = compiler + ".1 => " + libDir + "/" + compiler + "." + node.Version
	cudaPath     = "LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
	// allIn prints each of the driver's names that leads elsewhere in a directory.
	allIn = `all_in() { for file in ` + libDir + `/lib*; do [ "$file" -ef "$1/${file##*/}" ] || echo "$1 lacks $file"; done; };`
)

func TestEachUsualDirectoryHasEveryName(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		check := func(dirs ...string) node.Container {
			return node.Workload(allIn + "for dir in " + strings.Join(dirs, " ") + "; do all_in $dir; done; rm /etc/ld.so.cache; cuda-check")
		}
		n.Run(check(imageLibDir, "/usr/local/nvidia/lib64", "/run/opengl-driver/lib")).OK("CUDA works").Lacks("lacks")
		n.Run(check("/usr/lib64", "/usr/local/nvidia/lib").WithEnv("LD_LIBRARY_PATH=/usr/lib64/:/usr/local/nvidia/lib")).OK().Lacks("lacks")

		n.Run(node.Workload(allIn+"all_in /usr/local/nvidia/lib64; ln -s libcuda.so.1 /usr/local/nvidia/lib64/mine.so").WithEnv(cudaPath)).OK().Lacks("libcuda", "libnvidia-ml", compiler)

		// The image's own files in such a directory stay, and a part of an old driver is completed.
		own := n.Image(func(dir string) {
			n.Copy(node.Tools+"/roots/build/filler", dir+"/usr/local/nvidia/lib64/libown.so")
			n.Copy(node.DriverFile(node.OlderVersion, "libnvidia-ml.so.1"), dir+"/usr/lib64/libnvidia-ml.so.1")
		})
		n.Run(check("/usr/local/nvidia/lib64", "/usr/lib64").From(own)).OK().Lacks("lacks")
		n.Run(node.Workload("probe load libown.so").From(own).WithEnv(cudaPath)).OK()
	})
}

// nixImage has a real glibc that is changed as Nix's is: it has a cache of its own, and no usual directories.
func nixImage(n *node.Node) (image, glibc string) {
	const dir = "/var/lib/nix"
	glibc = "/nix/store/a1-glibc-2.40"
	base := node.Tools + "/roots/image"
	for _, library := range []string{"/libc.so.6", "/libdl.so.2"} {
		n.Copy(base+imageLibDir+library, dir+glibc+"/lib"+library)
	}
	for _, program := range []string{"probe", "cuda-check"} {
		n.Copy(base+"/usr/bin/"+program, dir+"/nix/store/b2-app/bin/"+program)
	}
	loader := n.Read(n.Glob(base+"/usr/lib*/ld-linux*", base+imageLibDir+"/ld-linux*")[0])
	triplet := elffile.Native().Triplet()
	// A string cannot grow in place, so a link stands for the cache's path.
	n.Write(dir+glibc+"/lib/ld.so", strings.NewReplacer(
		"/etc/ld.so.cache\x00", "/nix/ld.so.cache\x00",
		"/lib/"+triplet+"/\x00/usr/lib/"+triplet+"/\x00/lib/\x00/usr/lib/\x00", "/nil/"+triplet+"/\x00/usr/nil/"+triplet+"/\x00/nil/\x00/usr/nil/\x00",
	).Replace(loader))
	n.Must(os.Chmod(dir+glibc+"/lib/ld.so", 0o755))
	n.Link("ld.so", dir+glibc+"/lib/"+filepath.Base(elffile.Native().Loader()))
	n.Link(glibc+"/lib", dir+"/nil")
	n.Link(glibc+"/etc/ld.so.cache", dir+"/nix/ld.so.cache")
	return n.ImageOf(dir), glibc
}

func TestNixImageLoadsCUDAAndItsCompiler(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		image, glibc := nixImage(n)
		run := func(c node.Container, libraryPath string, names ...string) node.Result {
			c.Command = append([]string{glibc + "/lib/ld.so", "--library-path", glibc + "/lib:" + libraryPath, "/nix/store/b2-app/bin/probe", "load"}, names...)
			return n.Run(c.From(image))
		}
		run(node.Container{}, "", "libcuda.so.1").Fails("cannot open")
		// With the store on a volume, only the directories can serve it.
		onVolume := node.Workload("")
		onVolume.Mounts = map[string]string{"/nix": "/var/lib/nix/nix"}
		run(onVolume, "", "libcuda.so.1").Fails("cannot open")
		for _, dir := range []string{"/run/opengl-driver/lib", "/usr/lib64", "/usr/local/nvidia/lib64"} {
			run(onVolume, dir, "libcuda.so.1", compiler+".1").OK(hostCUDA, hostCompiler)
		}
		// A run path serves only the program that has it, so the compiler is asked for with no path.
		run(node.Workload(""), "", "/run/opengl-driver/lib/libcuda.so.1", compiler+".1").OK(hostCompiler)
		run(node.Workload(""), "", "/run/opengl-driver/etc/OpenCL/vendors/nvidia.icd").Fails("too short")
		// Nix's Vulkan loader does not look in /etc, and any other not in /run.
		run(node.Workload(""), "", "/etc/xdg/vulkan/icd.d/nvidia_icd.json").Fails("invalid ELF header")
		// Their entry points put links there themselves.
		n.Run(node.Workload("ln -sf " + imageLibDir + "/libcuda.so.1 /run/opengl-driver/lib/").From(n.Image(func(dir string) { n.Mkdir(dir + "/nix/store") }))).OK()
		smi := node.Workload("").From(image)
		smi.Command = []string{"nvidia-smi"}
		n.Run(smi).OK(gpu0)
	})
}

func TestCUDAImageWithACompatDirectoryHasOneVersion(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		const extra = "/opt/compat"
		with := func(version string) string {
			return n.Image(func(dir string) {
				n.Write(dir+"/etc/ld.so.conf.d/nvidia.conf", "/usr/local/nvidia/lib\n/usr/local/nvidia/lib64\n")
				for _, file := range n.Glob(node.DriverFile(version, "libcuda.so.*"), node.DriverFile(version, compiler+".*.*")) {
					if name := filepath.Base(file); strings.HasSuffix(name, version) {
						n.Copy(file, dir+extra+"/"+name)
						n.Link(name, dir+extra+"/"+strings.TrimSuffix(name, version)+"1")
					}
				}
			})
		}
		newer, older := with(node.NewerVersion), with(node.OlderVersion)
		const load = "probe load libcuda.so.1 " + compiler + ".1; probe load libcuda.so;"
		const everyWay = load + "(unset LD_LIBRARY_PATH;" + load + "); LD_LIBRARY_PATH=/run/opengl-driver/lib " + load
		n.Run(node.Workload(everyWay + "ldconfig;" + load).From(newer).WithEnv(cudaPath + ":" + extra)).OK(node.NewerVersion).Lacks(node.Version)
		n.Run(node.Workload(everyWay+"ldconfig;"+load).From(older).WithEnv(cudaPath+":"+extra)).OK(hostCUDA, hostCompiler).Lacks(node.OlderVersion)
		// What happens after the start cannot choose the set, and mixes nothing.
		for _, late := range []string{"ldconfig " + extra + ";", "LD_LIBRARY_PATH=$LD_LIBRARY_PATH:" + extra + ";"} {
			n.Run(node.Workload(late+load).From(newer).WithEnv(cudaPath)).OK(hostCUDA, hostCompiler).Lacks(node.NewerVersion)
		}
	})
}

func TestLibraryMountedByHandGetsTheRestOfTheDriver(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		for inside, host := range map[string]string{imageLibDir + "/libnvidia-ml.so": "libnvidia-ml.so.1", "/usr/lib64/libcuda.so.1": "libcuda.so.1"} {
			exporter := node.Workload("nvidia-smi; cuda-check")
			exporter.Mounts = map[string]string{inside: node.Talos113.Lib + "/" + host}
			n.Run(exporter).OK(gpu0, "CUDA works")
		}
	})
}

func TestNoneGivesAnyContainerLibrariesAndNothingElse(t *testing.T) {
	node.Test(t, node.Config{Prepare: func(n *node.Node) { listenAsDaemons(n) }}, func(n *node.Node) {
		n.Run(node.Workload("test -S /var/run/nvidia-persistenced/socket")).OK()
		build := node.Container{Script: "probe load libcuda.so.1; command -v nvidia-smi; ls /dev /var/run /tmp || true; mknod /tmp/ctl c 195 255; probe open /tmp/ctl"}
		n.Run(build.WithEnv("NVIDIA_VISIBLE_DEVICES=none", "NVIDIA_GDRCOPY=enabled")).
			OK(hostCUDA, "/usr/bin/nvidia-smi", "ctl denied").Lacks("nvidiactl", "nvidia0", "nvidia-uvm", "persistenced", "nvidia-mps")
		n.Plugin.Await("reason=no-device")

		n.Kernel.Unload()
		n.Eventually("it to start without", func() bool {
			return n.Run(node.Container{Script: noDriver, Env: []string{"NVIDIA_VISIBLE_DEVICES=none"}}).Code == 0
		})
	})
}
