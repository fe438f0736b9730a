package discover

import (
	"errors"
	"os"
	"testing"

	"nri-nvidia-driver/test/fixture/hosttest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestHostsThatAreNotServedByDesign(t *testing.T) {
	const pci = "sys/bus/pci/devices/0000:01:00.0/"
	card, tegra := Files{pci + "vendor": "0x10de\n", pci + "class": "0x030000\n", "proc/": ""}, Files{"etc/nv_tegra_release": "# R36"}
	bare := Files{"sys/bus/pci/devices/": "", "proc/": ""}
	for name, c := range map[string]struct {
		trees []Files
		want  error
	}{
		"no GPU":                  {[]Files{bare}, errNoGPU},
		"only a bridge":           {[]Files{card, {pci + "class": "0x060400\n"}}, errNoGPU},
		"WSL":                     {[]Files{bare, {"usr/lib/wsl/lib/libcuda.so.1": ""}}, errWSL},
		"Jetson":                  {[]Files{bare, tegra, {"sys/module/nvidia/version": "540.4.0\n"}}, errTegra},
		"Jetson under another OS": {[]Files{bare, {"sys/devices/soc0/family": "Tegra\n"}}, errTegra},
		"Jetson with a PCI GPU":   {[]Files{card, tegra, hosttest.Module()}, errTegra},
		"Tegra with a card":       {[]Files{card, tegra, hosttest.Module(), hosttest.Install()}, nil},
		"vGPU host":               {[]Files{hosttest.Module(), hosttest.Install(), {"proc/devices": "", "sys/module/nvidia_vgpu_vfio/": ""}}, errVGPU},
		"passed through":          {[]Files{card, {pci + "driver": "-> ../../drivers/vfio-pci"}}, errVFIO},
		"awaiting its driver":     {[]Files{card, {pci + "driver": "-> ../../drivers/nouveau"}}, ErrNoModule},
	} {
		_, err := Find(t.Context(), Options{HostRoot: New(t, c.trees...), NVML: NVMLOff})
		if err != c.want || (err != nil && !errors.Is(err, ErrNoModule)) { //nolint:errorlint // each matches ErrNoModule
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestModprobeIsTheHostsOwnAndTrusted(t *testing.T) {
	kmod := Files{"proc/sys/kernel/osrelease": "6.6.1\n", "sbin/modprobe": "-> ../usr/bin/kmod", "usr/bin/kmod": ""}
	for name, c := range map[string]struct {
		files   Files
		install *Install
		want    Modprobe
	}{
		"beside a driver":     {nil, &Install{Root: "/"}, Modprobe{"/", "/sbin/modprobe", ""}},
		"with no driver":      {Files{"lib/modules/6.6.1/modules.dep": "kernel/nvidiafb.ko:\n"}, nil, Modprobe{Root: "/"}},
		"with Debian's":       {Files{"lib/modules/6.6.1/modules.dep": "updates/nvidia-current-uvm.ko:\n"}, nil, Modprobe{"/", "/sbin/modprobe", ""}},
		"the kernel's choice": {Files{"proc/sys/kernel/modprobe": "/nix/modprobe\n", "nix/modprobe": ""}, &Install{Root: "/"}, Modprobe{"/", "/nix/modprobe", ""}},
		"a driver container":  {Files{"driver/dev/": "", "driver/usr/bin/nvidia-modprobe": ""}, &Install{Root: "/driver"}, Modprobe{"/driver", "", "/usr/bin/nvidia-modprobe"}},
	} {
		host, err := Open(Options{HostRoot: New(t, kmod, c.files)})
		Must(t, err)
		if got := host.Modprobe(c.install); got != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
		host.Close()
	}

	root := New(t, kmod)
	Must(t, os.Chmod(root+"/usr/bin/kmod", 0o777))
	host, err := Open(Options{HostRoot: root})
	Must(t, err)
	defer host.Close()
	if got := host.Modprobe(&Install{Root: "/"}); got.Generic != "" {
		t.Errorf("any user could have written %s", got.Generic)
	}
}
