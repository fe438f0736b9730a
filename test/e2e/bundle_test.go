//go:build node

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

const gpuCheck = node.Repo + "/dist/gpu-check/run"

var checkCgroups = []string{"/sys/fs/cgroup/nri-*", "/sys/fs/cgroup/*/nri-*", "/sys/fs/cgroup/*/*/nri-*"}

// requireCode also requires that the check has left the node as it was.
func requireCode(n *node.Node, code int, run func() node.Result) node.Result {
	n.Helper()
	state := func() string {
		return hostState(n) + strings.Join(n.Glob(append(checkCgroups, "/run/*", "/tmp/*", "/var/*/*")...), "\n")
	}
	before := state()
	report := run()
	if report.Code != code {
		n.Fatalf("exit code %d, want %d:\n%s", report.Code, code, report.Output)
	}
	if after := state(); after != before {
		n.Fatalf("the node went from\n%s\nto\n%s", before, after)
	}
	return report
}

func checkGPU(n *node.Node, code int) node.Result {
	n.Helper()
	return requireCode(n, code, func() node.Result { return n.Command(gpuCheck) })
}

func TestGPUBundlePassesEveryStep(t *testing.T) {
	// The driver is in a mount of its own, in an overlay on /usr, and on a node that the plugin already serves.
	minimal := func(n *node.Node) { n.Must(os.Remove("/etc/hosts")) }
	for _, config := range []node.Config{{Host: node.Rented, NoPlugin: true, Prepare: minimal}, {Host: node.FlatcarBakery, NoPlugin: true}, {Host: node.Talos113}} {
		t.Run(config.Host.Name, func(t *testing.T) {
			node.Test(t, config, func(n *node.Node) {
				checkGPU(n, 0).Has("nvidia-smi in "+config.Host.Bin, `exec: "nvidia-smi"`, "CUDA works on 1 GPUs through "+libDir,
					"The plugin adds", "not tried: PyTorch, Triton, Vulkan, EGL.", "PASSED: The device plugin", "12 passed, 0 failed, 0 not allowed")
			})
		})
	}
}

func TestGPUBundleFailsABrokenProductAndGoesOn(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		// Under /run, which the check covers.
		n.Mount("/run/unpacked", 0, "")
		n.Must(os.CopyFS("/run/unpacked", os.DirFS(filepath.Dir(gpuCheck))))
		n.Copy(node.Tools+"/roots/image/usr/bin/true", "/run/unpacked/bin/nri-nvidia-hook")
		requireCode(n, 1, func() node.Result { return n.Command("/run/unpacked/run") }).
			Has("FAILED: nvidia-smi in a GPU container", "FAILED: A CUDA kernel", "PASSED: A container that was granted nothing", "The plugin's log")
		n.Must(os.RemoveAll("/run/unpacked/bin"))
		requireCode(n, 2, func() node.Result { return n.Command("/run/unpacked/run") }).Has("Unpack all of")
	})
}

func TestGPUBundleTriesWhatTheMachineAllows(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		inPlace := []string{"PASSED: Discovery and NVML agree", "NOT ALLOWED: A CUDA kernel", "On the host it exits with 0", "CUDA works on 2 GPUs", " 0 failed"}
		as := func(attributes *syscall.SysProcAttr, variables ...string) node.Result {
			command := exec.Command(gpuCheck)
			command.SysProcAttr, command.Env = attributes, append(os.Environ(), variables...)
			return requireCode(n, 3, func() node.Result { return n.Finish(command) }).Has(inPlace...)
		}
		as(&syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000}}).Has("Run it again as root")

		// In a user namespace, the driver seems to belong to somebody else.
		ids := []syscall.SysProcIDMap{{HostID: 1000, Size: 1}}
		rootless := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, Credential: &syscall.Credential{NoSetGroups: true}, UidMappings: ids, GidMappings: ids}
		as(rootless, "NRI_NVIDIA_DRIVER_ALLOW_UNTRUSTED_DRIVER=true").Has("cannot make a cgroup")

		// Root as an ordinary container has it, for what this thread starts from here on.
		runtime.LockOSThread()
		n.Must(unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_ADMIN, 0, 0, 0))
		as(nil).Has("cannot make namespaces")

	})
}

func TestGPUBundleSaysWhenThereIsNoGPU(t *testing.T) {
	node.Test(t, node.Config{NoDriver: true, NoPlugin: true}, func(n *node.Node) {
		checkGPU(n, 3).Has("has no GPU")
	})
}

func TestGPUBundlePicksAMIGDeviceOfAGPUThatWorks(t *testing.T) {
	prepare := func(n *node.Node) { n.Kernel.AddMIG(0, 1, 0); n.Kernel.SteerNVML("dead 1") }
	node.Test(t, node.Config{NoPlugin: true, Prepare: prepare}, func(n *node.Node) {
		// That makes /tmp a volume, through which containers see the simulated NVML's settings too.
		n.Must(os.Setenv("PATH", os.Getenv("PATH")+":/tmp"))
		checkGPU(n, 0).Has("MIG device 0 "+node.MIGUUID(0, 1, 0), "NVML cannot find it", "It was granted /dev/nvidia0", "(UUID: "+node.MIGUUID(0, 1, 0),
			"One nvidia.com/mig-1g.2gb is")
	})
}

func TestInterruptedGPUBundleLeavesNothing(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		processes := func() int { return len(n.Glob("/proc/[0-9]*")) }
		before := processes()
		check := n.Spawn(gpuCheck)
		check.Await("PASSED: A CUDA kernel")
		if code := check.Stop(syscall.SIGINT); code != 1 || processes() != before || len(n.Glob(checkCgroups...)) > 0 {
			t.Errorf("exit code %d, %d processes for %d, and the cgroups %v", code, processes(), before, n.Glob(checkCgroups...))
		}
		check = n.Spawn(gpuCheck)
		check.Await("PASSED: A CUDA kernel")
		check.Stop(syscall.SIGKILL)
		n.Eventually("its processes to end", func() bool { return processes() == before })
		if strings.Contains(check.Log(), "Steps:") {
			t.Error("the check went on after it was killed")
		}
	})
}
