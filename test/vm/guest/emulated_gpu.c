// Makes each of QEMU's secondary display adapters pass the probe of NVIDIA's
// module, as a Tesla T4. Nothing is behind the registers, so it never initialises.
// Its parameters have it log errors as that module would.
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/pci.h>

enum { QEMU_VENDOR = 0x1234, QEMU_VGA = 0x1111, T4 = 0x1eb8, T4_BOARD = 0x12a2, CLASS_3D = 0x030200, SPARE_IRQ = 11 };
enum { PMC_BOOT_0 = 0, PMC_BOOT_42 = 0xa00 };

static bool hold;
module_param(hold, bool, 0644);
MODULE_PARM_DESC(hold, "keep NVIDIA's module in the middle of loading or unloading");

static int repeat = 1;
module_param(repeat, int, 0644);
MODULE_PARM_DESC(repeat, "how often each Xid is logged");

// Like the driver, it continues no line, and names the process that it runs for.
static int log_xid(const char *value, const struct kernel_param *unused)
{
	int slot, code, message = 0;

	if (sscanf(value, "%x %d %n", &slot, &code, &message) != 2)
		return -EINVAL;
	for (int i = 0; i < repeat; i++) {
		printk(KERN_CONT "NVRM: Xid (PCI:0000:00:%02x): %d, pid=%d, name=%s, %s\n", slot, code, current->pid, current->comm, value + message);
		cond_resched();
	}
	return 0;
}

static int log_loss(const char *slot, const struct kernel_param *unused)
{
	printk(KERN_CONT "NVRM: The NVIDIA GPU 0000:00:%s.0\nNVRM: (PCI ID: 10de:1eb8) installed in this system has\n"
		"NVRM: fallen off the bus and is not responding to commands.\n", slot);
	return 0;
}

module_param_call(xid, log_xid, NULL, NULL, 0200);
MODULE_PARM_DESC(xid, "log SLOT CODE MESSAGE");
module_param_call(lost, log_loss, NULL, NULL, 0200);
MODULE_PARM_DESC(lost, "log that the GPU in a slot is gone, with no Xid");

static int pause_driver(struct notifier_block *block, unsigned long event, void *device)
{
	bool changing = event == BUS_NOTIFY_BIND_DRIVER || event == BUS_NOTIFY_UNBIND_DRIVER;

	while (changing && to_pci_dev(device)->vendor == PCI_VENDOR_ID_NVIDIA && READ_ONCE(hold))
		msleep(20);
	return NOTIFY_DONE;
}

static struct notifier_block notifier = { .notifier_call = pause_driver };

static int __init disguise_adapters(void)
{
	struct pci_dev *card = NULL;

	while ((card = pci_get_device(QEMU_VENDOR, QEMU_VGA, card))) {
		// The first region is plain video memory, so it keeps what is written.
		void __iomem *registers = pci_enable_device(card) ? NULL : pci_iomap(card, 0, PAGE_SIZE);

		if (!registers) {
			pci_dev_put(card);
			return -EIO;
		}
		iowrite32(0x164000a1, registers + PMC_BOOT_0);
		iowrite32(0x164a1000, registers + PMC_BOOT_42);
		pci_iounmap(card, registers);
		card->vendor = card->subsystem_vendor = PCI_VENDOR_ID_NVIDIA;
		card->device = T4;
		card->subsystem_device = T4_BOARD;
		card->class = CLASS_3D;
		card->irq = SPARE_IRQ;
	}
	return bus_register_notifier(&pci_bus_type, &notifier);
}

module_init(disguise_adapters);
// The kernel lends its bus notifiers only to modules under a licence that it names.
MODULE_LICENSE("Dual MIT/GPL");
