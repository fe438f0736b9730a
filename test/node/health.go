package node

// The simulated module's part in a GPU's health.

import (
	"fmt"
	"os"
	"strings"
)

// KernelLog is a plain file with records as the kernel gives them. test/vm has the real one.
const KernelLog = "/dev/kmsg"

// Log adds a line of the kernel's.
func (k *Kernel) Log(text string) {
	k.node.Append(KernelLog, fmt.Sprintf("4,%d,1000000,-;%s\n", k.logged, strings.ReplaceAll(text, "\n", `\x0a`)))
	k.logged++
}

// XidLine is the driver's for an error of a GPU, or with an instance such as " GPU-I:01" of a part of it.
func XidLine(busID, instance string, code int, message string) string {
	return fmt.Sprintf("NVRM: Xid (PCI:%s%s): %d, %s", strings.TrimSuffix(busID, ".0"), instance, code, message)
}

// Xid logs an error of a whole GPU.
func (k *Kernel) Xid(minor, code int) {
	k.Log(XidLine(BusID(minor), "", code, "pid=1234, name=python3, Ch 00000008"))
}

// Restart has the driver stop a GPU and start it again, as for a reset, and so take new interrupts.
func (k *Kernel) Restart(minor int) {
	dir := "/sys/bus/pci/devices/" + BusID(minor)
	k.node.Write(dir+"/.irq", "msix\n")
	k.node.Mkdir(dir + "/msi_irqs")
	k.node.Must(os.Rename(dir+"/.irq", dir+"/msi_irqs/50"))
}

// SetUsers sets how many programs have the driver open.
func (k *Kernel) SetUsers(count int) { k.node.Write(sysfsDir+"/refcnt", fmt.Sprintln(count)) }

// AddSwitch gives the node an NVSwitch, whose GPUs need the fabric manager.
func (k *Kernel) AddSwitch() {
	k.node.Write("/proc/driver/nvidia-nvswitch/devices/0000:c0:00.0/information", "Physical location ID: 8\n")
}
