//go:build node

package vm

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"nri-nvidia-driver/test/node"
)

const parameters = "/sys/module/emulated_gpu/parameters/"

// logXid has the kernel log one for a process with a name, which printf's escapes may spell.
func logXid(n *node.Node, name string, minor, code int, message string) {
	n.Command("sh", "-ec", `printf "$1" >/proc/$$/comm; printf %s "$2" >`+parameters+"xid", "-", name, fmt.Sprint(gpuSlots[minor], " ", code, " ", message)).OK()
}

// awaitFaults waits until the GPUs' health, by minor number, starts so, and logs how long that took.
func awaitFaults(n *node.Node, want ...string) {
	n.Helper()
	defer func(start time.Time) { n.Logf("%q after %.1f s", want, time.Since(start).Seconds()) }(time.Now())
	n.Eventually(fmt.Sprint(want), func() bool {
		return specHas(`"/dev/nvidiactl"`)() && specHas(`"/dev/nvidia0"`)() == (want[0] == "healthy") && specHas(`"/dev/nvidia1"`)() == (want[1] == "healthy")
	})
	n.Eventually("status", func() bool {
		table := n.Command(node.Binary, "status").OK().Output
		return strings.Contains(table, "  "+want[0]) && strings.Contains(table, "  "+want[1])
	})
}

func TestOnlyTheKernelsOwnFatalLinesMarkAGPU(t *testing.T) {
	Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		logXid(n, "earlier", 0, 48, "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer at partition 6, subpartition 1.")
		n.Plugin = n.StartPlugin(noNVML)
		awaitFaults(n, "Xid 48", "healthy")
		n.Run(node.Workload("true")).Fails("Xid 48")

		// Root's line is a program's too, even under the kernel's priority.
		for _, line := range []string{node.XidLine(BusID(1), "", 79, "GPU has fallen off the bus."), "NVRM: loading NVIDIA UNIX x86_64 Kernel Module"} {
			n.Write(node.KernelLog, "<4>"+line+"\n")
		}
		for _, name := range []string{`\nNVRM: Xid (PCI`, `\nNVRM: loading `, `): 79, \033[2J`} {
			logXid(n, name, 1, 31, "Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS GPCCLIENT_T1_0 faulted @ 0x7f_00000000")
		}
		logXid(n, "marker", 1, 154, "GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)")
		awaitFaults(n, "Xid 48", "Xid 154")
		logXid(n, "marker", 1, 154, "GPU recovery action changed from 0x3 (Drain P2P) to 0x0 (None)")
		awaitFaults(n, "Xid 48", "healthy")
		if strings.Contains(n.Plugin.Log(), "2J") {
			t.Error("a process's name has reached the log")
		}

		// The flood overwrites the first error, which a new daemon knows all the same.
		n.Write("/proc/sys/kernel/printk", "1")
		before := n.Mebibytes(n.Plugin.Process.Pid, "VmHWM")
		n.Write(parameters+"repeat", "100000")
		logXid(n, "flood", 1, 13, "Graphics Exception: ESR 0x404600=0x80000002")
		n.Write(parameters+"repeat", "1")
		n.Write(parameters+"lost", gpuSlots[1])
		awaitFaults(n, "Xid 48", "Xid 79")
		if after := n.Mebibytes(n.Plugin.Process.Pid, "VmHWM"); after >= 40 {
			t.Errorf("the flood has taken the plugin from %.1f to %.1f MiB", before, after)
		}
		n.Plugin.Stop(syscall.SIGTERM)
		n.Plugin = n.StartPlugin(noNVML)
		awaitFaults(n, "Xid 48", "Xid 79")

		Reload(n)
		awaitFaults(n, "healthy", "healthy")
		n.Plugin.Stop(syscall.SIGTERM)
		n.Command(node.Binary, "cleanup").OK()

		// With no record, the real module's own line ends the errors before it.
		n.Plugin = n.StartPlugin(noNVML)
		awaitFaults(n, "healthy", "healthy")
	})
}
