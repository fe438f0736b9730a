//go:build node

package e2e

import (
	"os"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/test/node"
)

var imageLibDir = "/usr/lib/" + elffile.Native().Triplet()

const (
	hostCUDA  = "libcuda.so.1 => " + libDir + "/libcuda.so." + node.Version
	compatDir = "/usr/local/cuda-13.1/compat"
)

func TestImageWithNoCacheGetsAFullOne(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		image := n.Image(func(dir string) { n.Write(dir+"/etc/.wh.ld.so.cache", "") })
		n.Run(node.Workload("ldconfig -p; probe load libdcgm.so.4").From(image)).OK("libdcgm.so.4 (", "libc.so.6 (", "libcuda.so.1 (")
	})
}

func TestDistrolessImageRunsNvidiaSMI(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		// Libraries only: no shell, no /etc and no /usr/bin.
		n.Must(os.CopyFS("/var/lib/distroless", os.DirFS(node.Tools+"/roots/node")))
		for _, dir := range []string{"/etc", "/usr/bin", "/usr/sbin", "/bin", "/sbin"} {
			n.Must(os.RemoveAll("/var/lib/distroless" + dir))
		}
		workload := node.Workload("").From(n.ImageOf("/var/lib/distroless"))
		workload.Command, workload.User, workload.ReadOnlyRoot = []string{"nvidia-smi"}, 65532, true
		n.Run(workload).OK(gpu0)
	})
}

func TestHostDriverWinsOverOneBakedIntoTheImage(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		image := n.Image(func(dir string) { n.CopyLibraries(node.NewerVersion, dir+imageLibDir) })
		const check = "nvidia-smi; probe load libcuda.so.1 libnvidia-ptxjitcompiler.so.1;"
		n.Run(node.Workload(check + "ldconfig;" + check).From(image)).OK(hostCUDA).Lacks(node.NewerVersion)
		n.Run(node.Workload(check + "ldconfig;" + check).From(image).WithEnv("LD_LIBRARY_PATH=" + imageLibDir)).OK(hostCUDA).Lacks(node.NewerVersion)
		local := n.Image(func(dir string) { n.CopyLibraries(node.NewerVersion, dir+"/usr/local/lib") })
		n.Run(node.Workload(check).From(local).WithEnv("LD_LIBRARY_PATH=/usr/local/lib")).OK(hostCUDA).Lacks(node.NewerVersion)
	})
}

func withCompat(n *node.Node, version string) string {
	return n.Image(func(dir string) {
		for _, name := range []string{"libcuda.so.", "libnvidia-ptxjitcompiler.so."} {
			n.Copy(node.DriverFile(version, name+version), dir+compatDir+"/"+name+version)
			n.Link(name+version, dir+compatDir+"/"+name+"1")
		}
		n.Link("/usr/local/cuda-13.1", dir+"/usr/local/cuda")
		n.Write(dir+"/etc/ld.so.conf.d/000_cuda.conf", "/usr/local/cuda/compat\n")
	})
}

const loadCUDA = "probe load libcuda.so.1 libcuda.so libnvidia-ptxjitcompiler.so.1; nvidia-smi;"

func TestForwardCompatWinsWhenNewerAndSupported(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Run(node.Workload(loadCUDA+"LD_LIBRARY_PATH=/usr/local/nvidia/lib64 probe load libcuda.so.1; ldconfig; probe load libcuda.so.1").From(withCompat(n, node.NewerVersion))).
			OK("libcuda.so.1 => "+compatDir, "libcuda.so => "+compatDir, "ptxjitcompiler.so.1 => "+compatDir).Lacks("=> " + libDir)
	})
}

func TestForwardCompatSurvivesALinkToItsDirectory(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		image := n.LayeredOn(withCompat(n, node.NewerVersion), func(dir string) { n.Link("../cuda/compat", dir+"/usr/local/nvidia/lib64") })
		n.Run(node.Workload(loadCUDA).From(image)).OK("libcuda.so.1 => " + compatDir)
	})
}

func TestForwardCompatLosesWhenOlder(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Run(node.Workload(loadCUDA + "ldconfig;" + loadCUDA).From(withCompat(n, node.OlderVersion))).OK(hostCUDA).Lacks(compatDir)
	})
}

func TestForwardCompatLosesOnAConsumerGPU(t *testing.T) {
	node.Test(t, node.Config{Flags: node.Listening, Prepare: func(n *node.Node) { n.Kernel.SteerNVML("brand 5") }}, func(n *node.Node) {
		awaitNVML(n)
		n.Run(node.Workload(loadCUDA).From(withCompat(n, node.NewerVersion))).OK(hostCUDA).Lacks(compatDir)
	})
}

func TestForwardCompatLosesOnAConsumerGPUWithoutNVML(t *testing.T) {
	node.Test(t, node.Config{Prepare: func(n *node.Node) {
		n.Kernel.SteerNVML("crash")
		n.Write(node.Information(0), strings.Replace(n.Read(node.Information(0)), "Simulated GPU", "NVIDIA GeForce RTX 4090", 1))
	}}, func(n *node.Node) {
		n.Run(node.Workload(loadCUDA).From(withCompat(n, node.NewerVersion))).OK(hostCUDA).Lacks(compatDir)
	})
}

func TestGraphicsAreLimitedToTheContainersGPUs(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Run(node.Container{Devices: []string{"/dev/nvidia1"}, Script: "cat /etc/nvidia/nvidia-application-profiles-rc.d/*"}).OK(`"EGLVisibleDGPUDevices", 0x2]`)
	})
}

func TestLibrariesLoadByTheirFullNames(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Run(node.Workload("probe load libcuda.so." + node.Version)).OK(libDir)
	})
}

func TestManifestsHoldInsideAndOtherVendorsStayVisible(t *testing.T) {
	node.Test(t, node.Config{Host: node.NixOS, Needs: []string{"loaders"}}, func(n *node.Node) {
		image := n.Image(func(dir string) {
			n.Copy(node.Tools+"/loaders/libOpenCL.so.1", dir+imageLibDir+"/libOpenCL.so.1")
			n.Write(dir+"/etc/OpenCL/vendors/mesa.icd", "libMesaOpenCL.so.1\n")
			n.Write(dir+"/usr/share/glvnd/egl_vendor.d/50_mesa.json", "{}")
		})
		n.Run(node.Container{Script: "probe opencl libOpenCL.so.1", Image: image}).Fails("no OpenCL platform")
		n.Run(node.Workload(`probe opencl libOpenCL.so.1; ls /etc/OpenCL/vendors /usr/share/glvnd/egl_vendor.d; grep api_version /etc/vulkan/icd.d/nvidia_icd.json
			probe load $(sed 's/.*"library_path" *: *"\([^"]*\)".*/\1 /' /etc/vulkan/icd.d/nvidia_icd.json /usr/share/glvnd/egl_vendor.d/10_nvidia.json)`).From(image)).
			OK("Simulated NVIDIA CUDA", "mesa.icd", "50_mesa.json", "1.3.277", "libGLX_nvidia.so.0 => "+libDir, "libEGL_nvidia.so.0 => "+libDir)
	})
}

func TestProgramsThatBypassTheCacheFindTheDriver(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		inBoth := func(dir string) string {
			return "for dir in " + dir + " /usr/local/nvidia/lib64; do probe load $dir/libcuda.so $dir/libcuda.so.1 $dir/libnvidia-ml.so.1; done"
		}
		n.Run(node.Workload("test -e " + libDir + "/libcuda.so;" + inBoth(imageLibDir) + "; rm /etc/ld.so.cache; cuda-check")).OK("CUDA works")

		// Red Hat has no multiarch directory.
		const redHat = "/var/lib/redhat"
		n.Must(os.CopyFS(redHat, os.DirFS(node.Tools+"/roots/image")))
		n.Must(os.RemoveAll(redHat + "/usr/lib64"))
		n.Must(os.Rename(redHat+imageLibDir, redHat+"/usr/lib64"))
		n.Must(os.Remove(redHat + "/etc/ld.so.cache"))
		loaders, err := os.ReadDir(node.Tools + "/roots/image/usr/lib64")
		n.Must(err)
		for _, loader := range loaders {
			n.Copy(node.Tools+"/roots/image/usr/lib64/"+loader.Name(), redHat+"/usr/lib64/"+loader.Name())
		}
		n.Run(node.Workload("test ! -e " + imageLibDir + ";" + inBoth("/usr/lib64")).From(n.ImageOf(redHat))).OK()
	})
}

func TestImagesPathsAreLeftAlone(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Run(node.Workload("cuda-check; nvidia-smi; echo $PATH $LD_LIBRARY_PATH").WithEnv("LD_LIBRARY_PATH=/usr/local/cuda/lib64")).
			OK("CUDA works", "\n/usr/sbin:/usr/bin /usr/local/cuda/lib64\n")
	})
}

func TestMuslFindsTheDriverAndKeepsItsDefaultPaths(t *testing.T) {
	node.Test(t, node.Config{Needs: []string{"loaders"}}, func(n *node.Node) {
		const alpine = "/var/lib/alpine"
		loader := "/ld-musl-" + elffile.Native().String() + ".so.1"
		n.Copy(node.Tools+"/loaders"+loader, alpine+"/lib"+loader)
		n.Copy(node.Tools+"/loaders/musl-probe", alpine+"/usr/bin/probe")
		n.Copy(node.Tools+"/roots/build/filler", alpine+"/usr/local/lib/libfill.so")
		workload := node.Workload("").From(n.ImageOf(alpine))
		workload.Command = []string{"probe", "load", "libGLX_nvidia.so.0", "libfill.so"}
		n.Run(workload).OK("libGLX_nvidia.so.0 => "+libDir, "libfill.so => /usr/local/lib")
	})
}

func TestLaterPackageInstallAndLdconfigKeepTheDriver(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		// The image's ld.so.conf includes nothing, and the package has the host's very file names.
		image := n.Image(func(dir string) {
			n.Write(dir+"/etc/ld.so.conf", imageLibDir+"\n")
			n.CopyLibraries(node.Version, dir+"/package")
		})
		n.Run(node.Workload(`cd /package; for file in *; do cp -P $file ` + imageLibDir + `/new; mv ` + imageLibDir + `/new ` + imageLibDir + `/$file; done
			ldconfig; probe load libcuda.so.1; nvidia-smi`).From(image)).OK(hostCUDA).Lacks("ldconfig:")
	})
}

func TestOtherRuntimesAndUserNamespaces(t *testing.T) {
	for _, runtime := range []string{"runc", "crun"} {
		t.Run(runtime, func(t *testing.T) {
			node.Test(t, node.Config{Runtime: runtime, Needs: []string{"conda"}}, func(n *node.Node) {
				n.Run(node.Validator("nvidia-smi")).OK(gpu0, gpu1)
				workload := node.Workload("nvidia-smi; cuda-check; ! touch " + libDir + "/libcuda.so.1; cat /proc/self/uid_map $VK_DRIVER_FILES").
					WithEnv("VK_DRIVER_FILES=/opt/nvidia_icd.json")
				workload.User, workload.ReadOnlyRoot = 1000, true
				n.Run(workload).OK(gpu0, "CUDA works").Lacks(gpu1)
				// conda-forge's crun lacks the mount calls that containerd's user namespaces need.
				if workload.UserNamespace = runtime == "runc"; workload.UserNamespace {
					n.Run(workload).OK(gpu0, "CUDA works", "1048576").Lacks(gpu1)
				}
			})
		})
	}
}
