//go:build node

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestPackageUpgradeKeepsTheMatchingDriverUntilReload(t *testing.T) {
	flags := slices.Concat(node.Listening, []string{"--release-after", "100ms"})
	node.Test(t, node.Config{Flags: flags, Prepare: haveShell}, func(n *node.Node) {
		mounts := len(n.Mounts())
		running := n.Background(node.Workload(""))
		old := node.Workload("nvidia-smi; cuda-check; probe load libnvcuvid.so.1")
		n.Change(func() {
			n.Must(os.Remove("/usr/local/lib/libnvcuvid.so." + node.Version))
			n.Plugin.Stop(syscall.SIGTERM)
			n.Plugin = n.StartPlugin(flags...)
			n.Run(old).OK("driver " + node.Version)
			for _, file := range n.Glob("/usr/local/lib/*" + node.Version) {
				n.Must(os.Remove(file))
			}
			node.Talos113.Install(n, node.NewerVersion)
		})
		n.Run(old).OK("driver " + node.Version)
		n.Plugin.Stop(syscall.SIGKILL)
		n.Plugin = n.StartPlugin(flags...)
		n.Run(old).OK("driver " + node.Version)
		// Only NVML knows this name, and its file is deleted too.
		n.Kernel.AddMIG(0, 1, 0)
		awaitMIGName(n, 1)
		n.AwaitMetric(`failing{part="files"} 1`)
		n.Command(node.Binary, "doctor").OK("containers still get the published copy", "reboot")

		// An open node would keep the module from unloading. Each poll holds procfs for a moment.
		n.Eventually("the plugin to hold no file of the module", func() bool {
			return !slices.ContainsFunc(n.Glob(fmt.Sprintf("/proc/%d/fd/*", n.Plugin.Process.Pid)), func(descriptor string) bool {
				target, _ := os.Readlink(descriptor)
				// A handle that is open for neither reading nor writing never reaches the module.
				link, err := os.Lstat(descriptor)
				return err == nil && link.Mode().Perm() != 0 && (strings.HasPrefix(target, "/dev/nvidia") || strings.HasPrefix(target, "/proc/driver"))
			})
		})
		if strings.Contains(n.Read(fmt.Sprintf("/proc/%d/maps", n.Plugin.Process.Pid)), "libnvidia") {
			t.Error("the plugin has loaded NVML")
		}

		n.Kernel.Unload()
		n.Kernel.UVMMajor = 479
		n.Kernel.Load(node.NewerVersion)
		n.Plugin.Await("serving driver " + node.NewerVersion)
		n.AwaitMetric(`failing{part="files"} 0`)
		n.Run(node.Workload("nvidia-smi; cuda-check; ls -l /dev/nvidia-uvm")).OK("driver "+node.NewerVersion, "479,")
		n.Eventually("the old generation to go", func() bool { return len(generations(n)) == 1 && len(n.Mounts()) == mounts })
		n.Eventually("new numbers in the spec", func() bool { return strings.Contains(n.Read("/run/cdi/nri-nvidia-driver.json"), `"major":479`) })
		if node.Exists("/dev/char/481:0") || !node.Exists("/dev/char/479:0") {
			t.Errorf("links: %v", n.Glob("/dev/char/*"))
		}
		n.Exec(running, "nvidia-smi").OK("driver " + node.Version)
	})
}

func TestRunningPodSeesEachChangeOfTheOperatorRoot(t *testing.T) {
	video := "/usr/local/lib/libnvcuvid.so." + node.Version
	node.Test(t, node.Config{Prepare: func(n *node.Node) { n.Must(os.Remove(video)) }}, func(n *node.Node) {
		pod := n.Background(node.Container{Privileged: true, Mounts: map[string]string{"/driver": "/run/nvidia/driver"}, Propagation: node.HostToContainer})
		const smi = "test -s /driver/usr/lib64/libnvcuvid.so.1; LD_PRELOAD=/driver/usr/lib64/libnvidia-ml.so.1 /driver/usr/bin/nvidia-smi"
		n.Change(func() { n.Copy(node.DriverFile(node.Version, "libnvcuvid.so.1"), video) })
		n.Plugin.AwaitCount("serving driver", 2)
		n.Exec(pod, smi).OK("driver " + node.Version)

		n.Kernel.Unload()
		n.Plugin.Await("module is not loaded")
		n.Exec(pod, "test ! -e /driver/usr/bin").OK()
		n.Kernel.Load(node.Talos113.Install(n, node.NewerVersion))
		n.Plugin.Await("serving driver " + node.NewerVersion)
		n.Exec(pod, smi).OK("driver " + node.NewerVersion)
	})
}

func TestReinstalledFilesCanBeMountedOneByOne(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		// As the specs of NVIDIA's device plugin and DRA driver do.
		byFile := node.Container{Script: "test -s /libcuda; test -s /smi", Mounts: map[string]string{
			"/libcuda": "/run/nvidia/driver/usr/lib64/libcuda.so." + node.Version, "/smi": "/run/nvidia/driver/usr/bin/nvidia-smi",
		}}
		node.Talos113.Install(n, node.Version)
		n.Eventually("the new files", func() bool { return n.Run(byFile).Code == 0 && strings.Count(n.Plugin.Log(), "serving driver") > 1 })
		n.Plugin.Stop(syscall.SIGTERM)
		n.StartPlugin()
		n.Run(byFile).OK()
	})
}

func TestUnversionedFileOfAnUpgradeIsNotMixedIn(t *testing.T) {
	const program = "/usr/local/bin/nvidia-debugdump"
	prepare := func(n *node.Node) { n.Copy(node.DriverFile(node.Version, "nvidia-smi"), program) }
	node.Test(t, node.Config{NoPlugin: true, Prepare: prepare}, func(n *node.Node) {
		haveShell(n)
		n.Command(node.Binary, "cdi", "generate").OK()
		n.Change(func() { n.Copy(node.DriverFile(node.NewerVersion, "nvidia-smi"), program) })
		n.StartPlugin(node.Listening...)
		n.Command(node.Binary, "cdi", "generate").OK()
		if found := generations(n); len(found) != 1 {
			t.Errorf("generations: %v", found)
		}
		n.Run(node.Workload("grep -c " + node.Version + " /usr/bin/nvidia-debugdump")).OK()
		n.AwaitMetric(`failing{part="files"} 1`)
		n.Command(node.Binary, "doctor").OK(program, "has changed", "install all of "+node.Version)
	})
}

func TestRebuildOfTheLoadedVersionIsTaken(t *testing.T) {
	const program = "/usr/local/bin/nvidia-debugdump"
	original := node.DriverFile(node.Version, "nvidia-smi")
	node.Test(t, node.Config{Flags: node.Listening, Prepare: func(n *node.Node) { n.Copy(original, program) }}, func(n *node.Node) {
		n.Write("/tmp/rebuilt", n.Read(original)+"second build")
		awaitRebuilt := func(file string) {
			n.Eventually("the rebuilt "+file, func() bool { return n.Run(node.Workload("grep -q 'second build' "+file)).Code == 0 })
		}
		n.Change(func() { n.Copy("/tmp/rebuilt", "/usr/local/bin/nvidia-smi") })
		awaitRebuilt("/usr/bin/nvidia-smi")

		n.Change(func() { n.Copy("/tmp/rebuilt", program) })
		n.AwaitMetric(`failing{part="files"} 1`)
		node.Talos113.Install(n, node.Version)
		awaitRebuilt("/usr/bin/nvidia-debugdump")
		n.AwaitMetric(`failing{part="files"} 0`)

		n.Change(func() { n.Must(os.Remove("/usr/local/lib/libnvcuvid.so." + node.Version)) })
		n.Plugin.Await("is gone")
		n.Run(node.Workload("probe load libnvcuvid.so.1")).OK()
	})
}

func TestMountPointThatAPodLeftDoesNotBlockTheOperatorRoot(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Run(node.Container{Script: "true", Mounts: map[string]string{"/driver": "/run/nvidia/driver", "/driver/dev": "/dev"}}).OK()
		n.Kernel.Unload()
		n.Kernel.Load(node.Talos113.Install(n, node.NewerVersion))
		n.Plugin.Await("serving driver " + node.NewerVersion)
		n.Read("/run/nvidia/driver/usr/lib64/libcuda.so." + node.NewerVersion)
		n.Command(node.Binary, "doctor").OK("/run/nvidia/driver/dev exists")
	})
}
