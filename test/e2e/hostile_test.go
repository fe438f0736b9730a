//go:build node

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/test/node"
)

// hookPaths are the places that the hook reads or writes, short of those
// without which no program in the image runs.
var hookPaths = []string{
	"/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/ld.so.conf.d/app.conf", "/etc/ld.so.conf.d/00-nri-nvidia-driver.conf",
	"/opt/app/lib", "/opt/app/lib/libodd.so.1", "/usr/bin/nvidia-smi", imageLibDir + "/libcuda.so.1",
	"/usr/local/nvidia", "/usr/local/nvidia/lib64/libcuda.so", "/usr/local/cuda/compat", "/usr/local/cuda/compat/libcuda.so.999.1",
	"/usr/local/nvidia/lib64", "/usr/local/nvidia/bin", "/run/opengl-driver", "/run/opengl-driver/lib", "/nix/store", "/nix/store/a-glibc-2/etc",
	"/opt/app/lib/glibc-hwcaps", imageLibDir + "/glibc-hwcaps/x86-64-v9", imageLibDir + "/gbm", "/usr/lib/xorg", "/usr/share/X11", imageLibDir + "/nvidia", "/opt/named", "/opt/named/nvidia_icd.json",
	"/usr/share/vulkan/icd.d", "/usr/share/vulkan/icd.d/nvidia_icd.json",
	imageLibDir + "/libGLX_indirect.so.0", imageLibDir + "/nvidia/xorg", imageLibDir + "/nvidia/xorg/nvidia_drv.so",
	"/etc/vulkan", "/etc/OpenCL/vendors/nvidia.icd", "/usr/share/glvnd", "/etc/ld-musl-" + elffile.Native().String() + ".path",
}

// naming leads the hook to /opt/named by each kind of variable.
var naming = []string{"LD_LIBRARY_PATH=/opt/named", "VK_DRIVER_FILES=/opt/named/nvidia_icd.json", "GBM_BACKENDS_PATH=/opt/named", "OCL_ICD_VENDORS=/opt/named",
	"NVIDIA_DRIVER_CAPABILITIES=all"}

// desktopFiles gives the simulated driver Xorg's modules and a DLL.
func desktopFiles(n *node.Node) {
	for _, name := range []string{"nvidia_drv.so", "libglxserver_nvidia.so." + node.Version, "nvidia/wine/nvngx.dll"} {
		n.Copy(node.Tools+"/roots/build/filler", node.Talos113.Lib+"/"+name)
	}
}

const canary = "/var/lib/canary"

// worksOrExplains requires a working driver, or an error of ours that names the place.
func worksOrExplains(n *node.Node, c node.Container, path string) (worked bool) {
	n.Helper()
	before := treeState(n, canary)
	result := n.Run(c.WithEnv(naming...))
	if result.Code == 0 {
		result.Has(gpu0, "CUDA works")
	} else {
		result.Has("nri-nvidia-", path, "; ").Lacks("panic", "timeout")
	}
	if after := treeState(n, canary); after != before {
		n.Fatalf("with an odd %s, the host changed from\n%s\nto\n%s", path, before, after)
	}
	return result.Code == 0
}

func TestOddImageWorksOrGetsAClearError(t *testing.T) {
	oddities := map[string]func(n *node.Node, file string){
		"link to a host file": func(n *node.Node, file string) { n.Link(canary+"/file", file) },
		"link to a host directory": func(n *node.Node, file string) {
			n.Link(strings.Repeat("../", 20)+canary, file)
		},
		"link through proc": func(n *node.Node, file string) { n.Link("/proc/self/root"+canary+"/file", file) },
		"loop":              func(n *node.Node, file string) { n.Link(filepath.Base(file), file) },
		"pipe":              func(n *node.Node, file string) { n.Must(unix.Mkfifo(file, 0o644)) },
		"device":            func(n *node.Node, file string) { n.Mknod(file, 1, 5, 0o666) },
		"directory":         func(n *node.Node, file string) { n.Write(file+"/inner", "") },
		"huge file":         func(n *node.Node, file string) { n.Write(file, ""); n.Must(os.Truncate(file, 17<<20)) },
		"damaged cache": func(n *node.Node, file string) {
			n.Write(file, n.Read(node.Tools + "/roots/image/etc/ld.so.cache")[:100])
		},
		"damaged ELF": func(n *node.Node, file string) {
			n.Write(file, n.Read(node.DriverFile(node.Version, "libcuda.so.1"))[:3000])
		},
	}
	for name, plant := range oddities {
		t.Run(name, func(t *testing.T) {
			node.Test(t, node.Config{Prepare: desktopFiles}, func(n *node.Node) {
				n.Write(canary+"/file", "the host's")
				var refused []string
				for _, path := range hookPaths {
					image := n.Image(func(dir string) {
						n.Write(dir+"/usr/lib/ld-musl-"+elffile.Native().String()+".so.1", "")
						if path != "/nix/store" {
							n.Write(dir+"/nix/store/a-glibc-2/lib/libc.so.6", "")
						}
						n.Mkdir(filepath.Dir(dir + path))
						plant(n, dir+path)
					})
					if !worksOrExplains(n, node.Workload(mounted+"/bin/nvidia-smi; cuda-check").From(image), path) {
						refused = append(refused, path)
					}
				}
				t.Logf("refused: %v", refused)
			})
		})
	}
}

func TestVolumesAreNeverWritten(t *testing.T) {
	node.Test(t, node.Config{Prepare: desktopFiles}, func(n *node.Node) {
		n.Write(canary+"/file", "the host's")
		// The runtime makes these in a volume at /etc.
		for _, name := range []string{"hostname", "hosts", "resolv.conf"} {
			n.Write(canary+"/dir/"+name, "")
		}
		var refused []string
		for _, path := range append([]string{"/etc", "/run", "/usr/local", "/usr/share", "/etc/vulkan/icd.d"}, hookPaths...) {
			workload := node.Workload("/usr/lib/nri-nvidia-driver/bin/nvidia-smi; cuda-check")
			workload.Mounts = map[string]string{path: canary + "/dir"}
			if strings.Contains(filepath.Base(path), ".") && !strings.HasSuffix(path, ".d") || path == "/usr/bin/nvidia-smi" {
				workload.Mounts[path] = canary + "/file"
			}
			if !worksOrExplains(n, workload, path) {
				refused = append(refused, path)
			}
		}
		if len(refused) != 0 {
			t.Errorf("refused volumes at %v", refused)
		}

		// The image may also lead the hook onto a volume by a link.
		viaLink := node.Workload("nvidia-smi; cuda-check").From(n.Image(func(dir string) { n.Link("/data", dir+"/usr/local/nvidia"); n.Link("/data", dir+"/etc/ld.so.conf.d") }))
		viaLink.Mounts = map[string]string{"/data": canary + "/dir"}
		if !worksOrExplains(n, viaLink, "/data") {
			t.Error("refused a link to a volume")
		}
		covering := node.Workload("true")
		covering.Mounts = map[string]string{mounted: canary + "/dir"}
		n.Run(covering).Fails(`a volume is mounted at "` + mounted)
		partly := node.Workload("true")
		partly.Mounts = map[string]string{libDir: canary + "/dir"}
		n.Run(partly).Fails(`a volume is mounted at "` + libDir)
		// One that only inherits the variable starts anyway.
		inheriting := node.Validator(noDriver)
		inheriting.Script, inheriting.Mounts = "! command -v nvidia-smi", covering.Mounts
		n.Run(inheriting).OK()
	})
}

func TestEnvironmentCannotSteerTheHook(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		// A Go program that saw these would not start, or would write a profile.
		steering := node.Workload("nvidia-smi").WithEnv("GOMEMLIMIT=nonsense", "GODEBUG=inittrace=1", "NVIDIA_CTK_DEBUG=true", "NRI_NVIDIA_DRIVER_STATE_DIR=/x")
		n.Run(steering).OK(gpu0)
		for _, variable := range n.Spec(n.Background(steering)).Hooks.CreateContainer[0].Env {
			if variable != "GOMAXPROCS=1" {
				t.Errorf("the hook's environment has %q", variable)
			}
		}
	})
}

func TestPathsInVariablesStayInsideTheContainer(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Write(canary+"/nvidia_icd.json", "the host's")
		odd := "/opt/x\n/evil"
		image := n.Image(func(dir string) {
			n.Copy(node.DriverFile(node.NewerVersion, "libcuda.so.1"), dir+odd+"/libcuda.so."+node.NewerVersion)
			n.Link("libcuda.so."+node.NewerVersion, dir+odd+"/libcuda.so.1")
		})
		before := treeState(n, canary)
		for _, dir := range []string{canary, "/../.." + canary, "/proc/self/root" + canary, "/proc/1/root" + canary, "/data", "/dev", odd, strings.Repeat("/a", 500)} {
			c := node.Workload("nvidia-smi; cat /etc/ld.so.conf.d/*").From(image).WithEnv(
				"LD_LIBRARY_PATH="+dir, "VK_DRIVER_FILES="+dir+"/nvidia_icd.json", "XDG_DATA_DIRS="+dir, "GBM_BACKENDS_PATH="+dir)
			c.Mounts = map[string]string{"/data": canary}
			if n.Run(c).OK(gpu0).Lacks("evil"); treeState(n, canary) != before {
				t.Fatalf("%q led the hook to the host", dir)
			}
		}
		n.Run(node.Workload("true").WithEnv("LD_LIBRARY_PATH=" + strings.Repeat("/a:", 5000))).Fails("LD_LIBRARY_PATH is over the limit of 4096 paths")
	})
}

func TestPodTextStaysTextInTheLog(t *testing.T) {
	node.Test(t, node.Config{Flags: trusting}, func(n *node.Node) {
		n.Run(asks("GPU-x\nlevel=error msg=forged \x1b[2J%s$(id)", "true")).Fails("no device")
		n.Plugin.Await("outcome=failed")
		if log := n.Plugin.Log(); strings.Contains(log, "\nlevel=") || strings.Contains(log, "\x1b") {
			t.Errorf("log:\n%s", log)
		}
	})
}

// The container's memory limit also binds the hook, which runs in its cgroup.
func TestInputPastALimitIsRefusedUnderAMemoryCap(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		for cause, fill := range map[string]func(dir string){
			"16777216 bytes": func(dir string) {
				n.Write(dir+"/etc/ld.so.cache", "")
				n.Must(os.Truncate(dir+"/etc/ld.so.cache", 200<<20))
			},
			"4096 directories": func(dir string) {
				n.Write(dir+"/etc/ld.so.conf", strings.Repeat("include /etc/ld.so.conf.d/*\n", 5000))
			},
			"16 levels": func(dir string) {
				for level := range 100 {
					n.Write(dir+"/etc/ld.so.conf"+strings.Repeat("x", level), "include ld.so.conf"+strings.Repeat("x", level+1))
				}
			},
			"2048 reads": func(dir string) {
				for i := range 3000 {
					n.Write(fmt.Sprint(dir, "/etc/vulkan/icd.d/", i, ".json"), "{}")
				}
			},
			"200000 entries": func(dir string) {
				for _, name := range strings.Split("abcdefgh", "") {
					n.Link(".", dir+"/maze/"+name)
				}
				n.Write(dir+"/etc/ld.so.conf", "include /maze"+strings.Repeat("/*", 30))
			},
		} {
			request := n.Request(node.Workload("true").From(n.Image(fill)))
			if request.Config.Linux.Resources = node.MemoryLimit(64 << 20); cause == "200000 entries" {
				request.Config.Linux.Resources = node.MemoryLimit(128 << 20)
			}
			if _, err := n.Launch(request); err == nil || !strings.Contains(err.Error(), "over the limit of "+cause) {
				t.Errorf("want a refusal at %s, got %v", cause, err)
			}
		}
	})
}
