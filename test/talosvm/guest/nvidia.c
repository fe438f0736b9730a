// Stands in for NVIDIA's modules under the libraries of test/sim: their device
// nodes, majors and procfs files. It is compiled once under each module's name.
#include <linux/device.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

enum { NVIDIA_MAJOR = 195, MODESET_MINOR = 254, CONTROL_MINOR = 255, BUS_OF_MINOR_0 = 0xf0 };

static const struct file_operations opens = { .owner = THIS_MODULE };

// On Talos a udev rule makes the nodes. Here devtmpfs does.
static char *for_everyone(const struct device *device, umode_t *mode)
{
	if (mode)
		*mode = 0666;
	return NULL;
}

static const struct class nodes = { .name = KBUILD_MODNAME, .devnode = for_everyone };

static int claim(int major, int minor, int count, const char *name)
{
	return __register_chrdev(major, minor, count, name, &opens) ?: major;
}

static int show_text(struct seq_file *file, void *unused)
{
	seq_puts(file, file->private);
	return 0;
}

static void describe(const char *name, struct proc_dir_entry *dir, const char *text)
{
	proc_create_single_data(name, 0444, dir, show_text, (void *)text);
}

static void add_gpus(void)
{
	struct proc_dir_entry *top = proc_mkdir("driver/nvidia", NULL), *gpus = proc_mkdir("gpus", top);
	struct pci_dev *card = NULL;

	describe("version", top, "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  " VERSION "  Release Build\n");
	describe("params", top, "ModifyDeviceFiles: 1\nDeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 438\n");
	describe("mig-minors", proc_mkdir("driver/nvidia-caps", NULL), "config 1\nmonitor 2\n");
	while ((card = pci_get_device(PCI_VENDOR_ID_NVIDIA, PCI_ANY_ID, card))) {
		int minor = BUS_OF_MINOR_0 - card->bus->number;

		describe("information", proc_mkdir(pci_name(card), gpus), kasprintf(GFP_KERNEL,
			"Model: \t\t Simulated GPU\nGPU UUID: \t GPU-51a00000-0000-0000-8000-%012x\nBus Location: \t %s\nDevice Minor: \t %d\nGPU Excluded:\t No\n",
			minor, pci_name(card), minor));
		device_create(&nodes, NULL, MKDEV(NVIDIA_MAJOR, minor), NULL, "nvidia%d", minor);
	}
}

static int __init load(void)
{
	int error = class_register(&nodes);

	if (error)
		return error;
	if (!strcmp(KBUILD_MODNAME, "nvidia")) {
		claim(NVIDIA_MAJOR, 0, MODESET_MINOR, "nvidia");
		claim(0, 0, 256, "nvidia-caps");
		device_create(&nodes, NULL, MKDEV(claim(NVIDIA_MAJOR, CONTROL_MINOR, 1, "nvidiactl"), CONTROL_MINOR), NULL, "nvidiactl");
		add_gpus();
	} else if (!strcmp(KBUILD_MODNAME, "nvidia_modeset")) {
		device_create(&nodes, NULL, MKDEV(claim(NVIDIA_MAJOR, MODESET_MINOR, 1, "nvidia-modeset"), MODESET_MINOR), NULL, "nvidia-modeset");
	} else if (!strcmp(KBUILD_MODNAME, "nvidia_uvm")) {
		int major = claim(0, 0, 2, "nvidia-uvm");

		device_create(&nodes, NULL, MKDEV(major, 0), NULL, "nvidia-uvm");
		device_create(&nodes, NULL, MKDEV(major, 1), NULL, "nvidia-uvm-tools");
	}
	return 0;
}

module_init(load);
MODULE_VERSION(VERSION);
MODULE_DESCRIPTION("Simulated NVIDIA driver");
// The kernel lends its device classes only to modules under a licence that it names.
MODULE_LICENSE("Dual MIT/GPL");
