//go:build node

package e2e

// What a container, its pod or another plugin has arranged on purpose wins over us.

import (
	"fmt"
	"os"
	"path"
	"testing"

	"github.com/containerd/nri/pkg/api"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/test/node"
)

const (
	encoder     = "libnvidia-encode.so.1"
	encoderFile = "libnvidia-encode.so." + node.Version
	confDir     = "/etc/ld.so.conf.d"
	cudaConf    = "/usr/local/nvidia/lib\n/usr/local/nvidia/lib64\n"
)

// asOnDebian configures the directories that Debian and a CUDA image do.
func asOnDebian(n *node.Node, root string) {
	n.Write(root+confDir+"/libc.conf", "/usr/local/lib\n")
	n.Write(root+confDir+"/nvidia.conf", cudaConf)
	n.Write(root+confDir+"/"+path.Base(imageLibDir)+".conf", imageLibDir+"\n")
}

// patchAtStart does what the entry point of keylase/nvidia-patch does.
func patchAtStart(conf, from string) string {
	return fmt.Sprintf(`mkdir -p /patched-lib %s; echo /patched-lib >%[1]s/%s; cp %s/%s /patched-lib; ldconfig
		probe load %s libcuda.so.1; cuda-check`, confDir, conf, from, encoderFile, encoder)
}

func TestCopyThatAnEntryPointConfiguresLoads(t *testing.T) {
	const patched, usual = encoder + " => /patched-lib/", "000-patched-lib.conf"
	node.Test(t, node.Config{}, func(n *node.Node) {
		for what, change := range map[string]func(root string){
			"Red Hat": func(string) {},
			"Debian":  func(root string) { asOnDebian(n, root) },
			"SUSE": func(root string) {
				n.Write(root+"/etc/ld.so.conf", "/usr/local/lib64\n/usr/local/lib\ninclude ld.so.conf.d/*.conf\n")
			},
			"none": func(root string) { n.Write(root+"/etc/.wh.ld.so.conf", "") },
			"a committed container": func(root string) {
				n.Write(root+confDir+"/00-nri-nvidia-driver.conf", libDir+"\n")
				n.Link(libDir+"/"+encoder, root+imageLibDir+"/"+encoder)
			},
			"older compat libraries": func(root string) {
				n.CopyLibraries(node.OlderVersion, root+"/opt/old")
				n.Write(root+confDir+"/000_cuda.conf", "/opt/old\n")
			},
		} {
			n.Logf("an image like %s", what)
			workload := node.Workload(patchAtStart(usual, imageLibDir)).From(n.Image(change))
			n.Run(workload).OK(patched, hostCUDA)
			n.Run(workload.WithEnv(cudaPath)).OK(patched, hostCUDA)
		}
		n.Run(node.Workload(patchAtStart("patched.conf", imageLibDir)).WithEnv(cudaPath)).OK(patched, hostCUDA)

		spec := "cdiVersion: 0.5.0\nkind: other.test/gpu\ndevices: [{name: one, containerEdits: {deviceNodes: [{path: /dev/nvidia0}, {path: /dev/nvidiactl}, {path: /dev/nvidia-uvm}]}}]\n" +
			"containerEdits:\n  hooks: [{hookName: createContainer, path: " + cdiHook + ", args: [nvidia-cdi-hook, update-ldcache, --folder, /usr/lib64]}]\n  mounts:\n"
		for _, file := range n.Glob("/run/nvidia/driver/usr/lib64/*.so." + node.Version) {
			spec += fmt.Sprintf("  - {hostPath: %s, containerPath: /usr/lib64/%s, options: [ro, bind]}\n", file, path.Base(file))
		}
		n.Write("/run/cdi/other.yaml", spec)
		allotted := node.Container{CDIDevices: []string{"other.test/gpu=one"}, Script: patchAtStart(usual, "/usr/lib64")}
		n.RunOnceResolved(allotted).OK(patched)
		allotted.Script = "probe load " + encoder
		n.Run(allotted.From(n.Image(func(root string) {
			putEncoder(n, root+"/opt/app/lib")
		}))).OK("=> /opt/app/lib/")
	})
}

func putEncoder(n *node.Node, dir string) {
	n.Copy(node.DriverFile(node.Version, encoderFile), dir+"/"+encoderFile)
	n.Link(encoderFile, dir+"/"+encoder)
}

// putInterposer writes a library that takes libcuda's name, has no version, and can load another.
func putInterposer(n *node.Node, file string) {
	putLibrary(n, file, "libcuda.so.1")
	n.Write(file, n.Read(file)+"dlsym\x00")
}

func TestImagesOwnLibraryWinsByTheRouteThatItSetUp(t *testing.T) {
	const load = "probe load " + encoder + " libcuda.so.1; probe load " + compiler + ".1; nvidia-smi;"
	node.Test(t, node.Config{}, func(n *node.Node) {
		for _, c := range []struct {
			route, dir, conf, variable string
			// lasts is false where the image's own ldconfig would forget the directory.
			lasts bool
		}{
			{"the default directory", imageLibDir, "", "", true},
			{"ld.so.conf.d", "/opt/own", "000-own.conf", "", true},
			{"ld.so.conf.d, after a CUDA image's file", "/opt/own", "own.conf", "", true},
			{"the cache", "/opt/own", "", "", false},
			{"the variable", "/opt/own", "", ":/opt/own", true},
			{"a directory that we fill", "/usr/local/lib", "000-own.conf", "", true},
		} {
			n.Logf("by %s", c.route)
			image := wholeImage(n, func(root string, ldconfig func(...string)) {
				n.Write(root+confDir+"/nvidia.conf", cudaConf)
				putEncoder(n, root+c.dir)
				putInterposer(n, root+c.dir+"/libcuda.so.1")
				if c.conf != "" {
					n.Write(root+confDir+"/"+c.conf, c.dir)
				}
				if c.lasts {
					ldconfig()
				} else {
					ldconfig(c.dir)
				}
			})
			script := load
			if c.lasts {
				script += "ldconfig;" + load
			}
			for _, variable := range []string{"LD_LIBRARY_PATH=/absent", cudaPath} {
				n.Run(node.Workload(script).From(image).WithEnv(variable+c.variable)).
					OK(encoder+" => "+c.dir, "libcuda.so.1 => "+c.dir, hostCompiler).Lacks(encoder+" => "+libDir, hostCUDA)
			}
		}

		// An interposer finds the real library at its usual path, and a preloaded one by its name.
		image := n.Image(func(root string) {
			putInterposer(n, root+"/opt/app/lib/libcuda.so.1")
			putLibrary(n, root+"/opt/libvgpu.so", "libvgpu.so")
			n.Write(root+"/etc/ld.so.preload", "/opt/libvgpu.so\n")
		})
		n.Run(node.Workload("probe load libcuda.so.1; probe load "+imageLibDir+"/libcuda.so.1; cat /proc/self/maps").From(image)).
			OK("libcuda.so.1 => /opt/app/lib", imageLibDir+"/"+hostCUDA, "/opt/libvgpu.so")
	})
}

func TestWhatCannotWorkWithTheModuleStillLoses(t *testing.T) {
	const load = "probe load libcuda.so.1 " + encoder + "; nvidia-smi;"
	node.Test(t, node.Config{}, func(n *node.Node) {
		for what, put := range map[string]func(dir string){
			"another version": func(dir string) { n.CopyLibraries(node.NewerVersion, dir) },
			"one under plain names": func(dir string) {
				n.Copy(node.DriverFile(node.OlderVersion, "libnvidia-ml.so.1"), dir+"/libnvidia-ml.so.1")
			},
			"a stub": func(dir string) { putLibrary(n, dir+"/libcuda.so", "libcuda.so.1") },
			"leftovers": func(dir string) {
				n.Write(dir+"/"+encoderFile, "")
				n.Link(encoderFile, dir+"/"+encoder)
				n.Link("libcuda.so."+node.Version, dir+"/libcuda.so.1")
			},
		} {
			for _, dir := range []string{imageLibDir, "/opt/baked"} {
				n.Logf("%s in %s", what, dir)
				image := wholeImage(n, func(root string, ldconfig func(...string)) {
					n.Write(root+confDir+"/00-baked.conf", dir)
					put(root + dir)
					ldconfig()
				})
				n.Run(node.Workload(load+"ldconfig 2>/dev/null;"+load).From(image).WithEnv(cudaPath+":"+dir)).
					OK(hostCUDA, encoder+" => "+libDir).Lacks("=> " + dir)
				n.Run(node.Workload(load+"ldconfig 2>/dev/null;"+load).From(image)).OK(hostCUDA, encoder+" => "+libDir).Lacks("=> " + dir)
			}
		}
	})
}

func TestWhatThePodMountsWins(t *testing.T) {
	const volume, profile = "/var/lib/own", "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf"
	node.Test(t, node.Config{}, func(n *node.Node) {
		putEncoder(n, volume+"/lib")
		putLibrary(n, volume+"/any.so", "libcuda.so.1")
		n.Write(volume+"/conf.d/own.conf", "/own\n")
		n.Write(volume+"/text", "the pod's\n")
		n.CopyLibraries(node.OlderVersion, volume+"/old")
		before := treeState(n, volume)
		run := func(script string, mounts map[string]string, variable string) node.Result {
			c := node.Workload(script).WithEnv(variable)
			c.Mounts = mounts
			return n.Run(c)
		}
		for _, variable := range []string{"A=b", cudaPath} {
			const load = "probe load " + encoder + " libcuda.so.1; ldconfig 2>/dev/null; probe load " + encoder + " libcuda.so.1"
			run(load, map[string]string{imageLibDir + "/libcuda.so.1": volume + "/any.so"}, variable).OK("libcuda.so.1 => " + imageLibDir).Lacks(hostCUDA)
			run(load, map[string]string{imageLibDir + "/" + encoderFile: volume + "/lib/" + encoderFile}, variable).OK(hostCUDA).Lacks(encoder + " => " + libDir)
			run(load, map[string]string{"/own": volume + "/lib", confDir + "/own.conf": volume + "/conf.d/own.conf"}, variable).OK(hostCUDA).Lacks(encoder + " => " + libDir)
			run(load, map[string]string{"/own": volume + "/lib", confDir: volume + "/conf.d"}, variable).OK(hostCUDA).Lacks(encoder + " => " + libDir)
			run(load, map[string]string{"/opt/app/lib": volume + "/old"}, variable).OK(hostCUDA).Lacks(node.OlderVersion)
		}
		run("probe load "+encoder, map[string]string{"/own": volume + "/lib"}, cudaPath+":/own").OK("=> /own/")
		for _, file := range []string{"/usr/bin/nvidia-smi", profile, "/etc/OpenCL/vendors/nvidia.icd"} {
			run("cat "+file, map[string]string{file: volume + "/text"}, "A=b").OK("the pod's")
		}
		if after := treeState(n, volume); after != before {
			t.Errorf("the volume went from\n%s\nto\n%s", before, after)
		}

		startNeighbour(n, "95", func(a *api.ContainerAdjustment) {
			a.AddMount(&api.Mount{Source: volume + "/any.so", Destination: imageLibDir + "/libcuda.so.1", Type: "bind", Options: []string{"bind", "ro"}})
		})
		n.Run(node.Workload("probe load libcuda.so.1")).OK("=> " + imageLibDir)
	})
}

func TestImagesScriptAroundNvidiaSMIStays(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Run(node.Workload("nvidia-smi").From(n.Image(func(root string) {
			n.Write(root+"/usr/bin/nvidia-smi", "#!/usr/bin/sh\necho wrapped; exec "+mounted+"/bin/nvidia-smi\n")
			n.Must(os.Chmod(root+"/usr/bin/nvidia-smi", 0o755))
		}))).OK("wrapped", gpu0)
	})
}

func TestImagesOwnCufileSettingsStayAndCUDAsDefaultDoesNot(t *testing.T) {
	const settings, packaged = "/etc/cufile.json", "/usr/local/cuda/gds/cufile.json"
	prepare := func(n *node.Node) {
		n.Mknod("/dev/nvidia-fs0", node.SpareMajor, 0, 0o666)
		n.Write(settings, "the host's")
	}
	node.Test(t, node.Config{Flags: trusting, Prepare: prepare}, func(n *node.Node) {
		c := asks("0", "cat "+settings).WithEnv("NVIDIA_GDS=enabled")
		n.Run(c.From(n.Image(func(root string) { n.Write(root+settings, "its own") }))).OK("its own")
		n.Run(c.From(n.Image(func(root string) {
			n.Write(root+packaged, "the default")
			n.Link(packaged, root+settings)
		}))).OK("the host's")
	})
}

func TestCoreDeviceThatIsPutAtOneOfOurPathsStays(t *testing.T) {
	const list = "ls -ln /dev/nvidia*; mknod /tmp/other c 195 1; probe open /tmp/other;"
	for _, index := range []string{"10", "95"} {
		t.Run("by a plugin of index "+index, func(t *testing.T) {
			node.Test(t, node.Config{}, func(n *node.Node) {
				startNeighbour(n, index, func(a *api.ContainerAdjustment) {
					addNode(a, "/dev/nvidia-uvm-tools", 1, 3)
					a.AddDevice(&api.LinuxDevice{Path: "/dev/nvidiactl", Type: "c", Major: 195, Minor: 255, FileMode: api.FileMode(os.FileMode(0o600))})
				})
				n.Run(node.Workload(list+"cuda-check; test \"$(cat /dev/nvidia-uvm-tools)\" = ''; find /dev/nvidiactl -printf 'mode %m'")).
					OK("1,   3", "mode 600", "other denied", "CUDA works")
			})
		})
	}
	t.Run("by the pod", func(t *testing.T) {
		node.Test(t, node.Config{}, func(n *node.Node) {
			n.Mknod("/dev/stale-uvm", node.SpareMajor, 0, 0o666)
			request := n.Request(node.Workload(list + "cuda-check"))
			request.Config.Devices = append(request.Config.Devices,
				&cri.Device{HostPath: "/dev/null", ContainerPath: "/dev/nvidia-uvm-tools", Permissions: "rw"},
				&cri.Device{HostPath: "/dev/stale-uvm", ContainerPath: "/dev/nvidia-uvm", Permissions: "rw"})
			id, err := n.Launch(request)
			n.Must(err)
			n.Wait(id).OK("1,   3", fmt.Sprint(n.Kernel.UVMMajor, ",   0"), "other denied", "CUDA works")

			// A mount that hides a node is not got round by the node's number.
			masked := node.Workload(fmt.Sprint("mknod /tmp/tools c ", n.Kernel.UVMMajor, " 1; probe open /tmp/tools"))
			masked.Mounts = map[string]string{"/dev/nvidia-uvm-tools": "/dev/null"}
			n.Run(masked).OK("tools denied")
		})
	})
}
