package health

import (
	"fmt"
	"path"

	"nri-nvidia-driver/internal/driver/xid"
	"nri-nvidia-driver/internal/linux/kmsg"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
)

// maxInterrupts is what MSI-X allows.
const maxInterrupts = 2048

// HostKernel is the real Kernel.
type HostKernel struct {
	Host *rootfs.Root
	log  *kmsg.Log
}

// Open returns why the log cannot be read. It does nothing once it has succeeded.
func (k *HostKernel) Open() (err error) {
	if k.log != nil {
		return nil
	}
	if k.log, err = kmsg.Open(k.Host); err != nil {
		return problem.Wrap(fmt.Errorf("cannot read the kernel's log, so a GPU that fails in use goes unseen: %w", err),
			"run as root on a host that has "+kmsg.Path+", and whose SELinux policy, if any, allows syslog_read")
	}
	return nil
}

func (k *HostKernel) Close() {
	if k.log != nil {
		k.log.Close()
	}
}

func (k *HostKernel) Drain(each func(uint64, xid.Event)) (overrun bool) {
	return k.log != nil && k.log.Drain(func(record kmsg.Record) {
		if event := xid.Parse(record.Text); event.Kind != xid.Harmless {
			each(record.Sequence, event)
		}
	})
}

// Run goes by the GPU's interrupts, which the driver takes as it starts one and frees as it stops it.
func (k *HostKernel) Run(busID string) uint64 {
	dir := path.Join("/sys/bus/pci/devices", busID, "msi_irqs")
	interrupts, _ := k.Host.ReadDir(dir, maxInterrupts)
	if len(interrupts) == 0 {
		return 0
	}
	info, err := k.Host.Lstat(path.Join(dir, interrupts[0].Name()))
	if err != nil {
		return 0
	}
	return info.Ino
}
