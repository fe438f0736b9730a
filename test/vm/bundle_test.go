//go:build node

package vm

import (
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestGPUBundleReachesTheRealModuleAndLeavesNothing(t *testing.T) {
	Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Command("tar", "-C", "/tmp", "-xzf", node.Repo+"/dist/gpu-check.tar.gz").OK()
		defer n.Command("rm", "-r", "/tmp/gpu-check")
		// Given the chance, the graphics libraries would load these, and NVML would reset this mode.
		Unload(n, "nvidia_drm", "nvidia_modeset")
		n.Mknod("/dev/nvidia0", 195, 0, 0o600)
		state := func() string {
			return n.Read("/proc/self/mountinfo") + n.Command("sh", "-c", `
				find /dev /opt /root /run /tmp /var /sys/fs/cgroup -regex '/run/\(systemd\|udev\)\|/var/log/journal\|/sys/.*/systemd-.*' -prune -o -printf '%p %m\n' | sort
				cut -d ' ' -f 1 /proc/modules
				readlink /proc/*/ns/pid | sort -u`).OK().Output
		}
		before := state()
		report := n.Command("/tmp/gpu-check/run")
		t.Log(report.Output)
		report.Has(
			"PASSED: Discovery finds the driver", "NOT ALLOWED: Discovery and NVML agree",
			"PASSED: Without the plugin", `exec: "nvidia-smi": executable file not found`, "libcuda.so.1: cannot open",
			"PASSED: A GPU container opens its own GPU", "(195:0): input/output error", "(195:1): operation not permitted", "(195:255): opened",
			"NOT ALLOWED: nvidia-smi in a GPU container", noGPU, "NOT ALLOWED: A CUDA kernel", "cuInit failed",
			"NOT ALLOWED: Vulkan", "NOT ALLOWED: EGL", "not tried: PyTorch, Triton.",
			"PASSED: A container that was granted nothing", "PASSED: Time added", " 0 failed")
		if report.Code != 3 {
			t.Errorf("exit code %d", report.Code)
		}
		if after := state(); after != before {
			t.Errorf("the machine went from\n%s\nto\n%s", before, after)
		}
	})
}
