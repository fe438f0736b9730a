package node

import (
	"encoding/json"
	"fmt"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// baseSpec returns the file from which containerd starts each container's spec, or "" for its own.
// runc refuses volumes under /proc, so hooks mount the simulated kernel.
func (n *Node) baseSpec() string {
	if !n.config.KernelInContainers {
		return ""
	}
	const file = "/var/lib/base-spec.json"
	if Exists(file) {
		return file
	}
	n.Kernel.describeMore()
	mounts := []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc"},
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"newinstance", "ptmxmode=0666"}},
		{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
	}
	hooks := &specs.Hooks{}
	for _, simulated := range []string{"proc/driver", "proc/devices", "sys/module", "sys/bus"} {
		hooks.CreateContainer = append(hooks.CreateContainer,
			specs.Hook{Path: "/usr/bin/mount", Args: []string{"mount", "--no-mtab", "--bind", "/" + simulated, simulated}})
	}
	namespaces := []specs.LinuxNamespace{{Type: "pid"}, {Type: "ipc"}, {Type: "uts"}, {Type: "mount"}, {Type: "network"}}
	capabilities := []string{"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_MKNOD", "CAP_KILL"}
	content, err := json.Marshal(specs.Spec{
		Version: specs.Version, Root: &specs.Root{Path: "rootfs"}, Mounts: mounts, Hooks: hooks,
		Process: &specs.Process{Cwd: "/", Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities}},
		Linux:   &specs.Linux{Namespaces: namespaces, Resources: &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Access: "rwm"}}}},
	})
	n.Must(err)
	n.Write(file, string(content))
	return file
}

// describeMore adds what NVIDIA's own programs read, and we do not.
func (k *Kernel) describeMore() {
	n := k.node
	// They wait for the module in /proc/modules, which a kernel may lack, or else for this node of WSL's.
	n.Mknod("/dev/dxg", 1, 3, 0o666)
	var minors strings.Builder
	minors.WriteString("config 1\nmonitor 2\n")
	for minor := range k.GPUs {
		for name, content := range map[string]string{
			"device": "0x20b0", "subsystem_vendor": "0x10de", "subsystem_device": "0x134f",
			"numa_node": "0", "resource": "0x0 0x0 0x0", "config": strings.Repeat("\x00", 256),
		} {
			n.Write("/sys/bus/pci/devices/"+BusID(minor)+"/"+name, content+"\n")
		}
		for gi := range 15 {
			fmt.Fprintf(&minors, "gpu%d/gi%d/access %d\ngpu%[1]d/gi%[2]d/ci0/access %[4]d\n", minor, gi, migMinor(minor, gi), migMinor(minor, gi)+1)
		}
	}
	n.Write("/proc/driver/nvidia-caps/mig-minors", minors.String())
}
