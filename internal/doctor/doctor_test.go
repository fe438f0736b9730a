package doctor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/hosttest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

// describe gives a line for each check, and requires a fix of exactly those that did not pass.
func describe(t *testing.T, checks []Check) string {
	var text strings.Builder
	for _, check := range checks {
		fmt.Fprintf(&text, "%s %s: %s => %s\n", check.Status, check.Name, check.Detail, check.Fix)
		if (check.Status == OK) != (check.Fix == "") {
			t.Errorf("%+v", check)
		}
	}
	return text.String()
}

func TestFindingsHaveTheirCauseAndFixApart(t *testing.T) {
	whole := func(more Files) []Files { return []Files{hosttest.Module(), hosttest.Install(), more} }
	for _, c := range []struct {
		trees []Files
		// want is parts of "status name: detail => fix".
		want []string
	}{
		{[]Files{{"proc/": ""}}, []string{"fail module: the NVIDIA kernel module is not loaded, and the host has no modprobe, or no such module for its kernel => install the driver"}},
		{[]Files{{"proc/": "", "etc/os-release": "ID=talos"}}, []string{"its kernel => add the NVIDIA", "talosctl patch"}},
		{whole(Files{"sys/module/nvidia/initstate": "coming"}), []string{"still loading => wait for it; if this lasts"}},
		{[]Files{hosttest.Module()}, []string{"ok module", "fail files: kernel module", "ok uvm"}},
		{whole(nil), []string{"ok files: 2 libraries", "ok nvml: NVML is turned off", "warn nodes: missing or stale: /dev/"}},
		{whole(Files{"usr/lib64/libnvidia-new.so": ""}), []string{"warn files: /usr/lib64/libnvidia-new.so looks like", "mount it"}},
		{whole(Files{"usr/bin/nvidia-smi": "-> gone"}), []string{"fail files: the driver lacks nvidia-smi or libcuda, and may still be"}},
		{whole(Files{"proc/devices": ""}), []string{"fail uvm"}},
		{whole(Files{"proc/devices": "", "etc/os-release": "ID=talos"}), []string{"fail uvm", "=> if the machine config lists it, reboot the node"}},
		{whole(Files{"sys/module/nvidia/version": "1.2"}), []string{"fail files", "if they still differ, give the host a module and files of one version"}},
		{whole(Files{hosttest.Information: ""}), []string{"fail gpus: the driver does not let us read", "=> look for NVRM"}},
		{whole(Files{"etc/cdi/a.yaml": "kind: nvidia.com/gpu"}), []string{`warn cdi: "/etc/cdi/a.yaml" defines`}},
		{whole(Files{"etc/os-release": "ID=talos", "etc/cdi/a.yaml": "kind: nvidia.com/gpu"}), []string{`warn cdi: "/etc/cdi/a.yaml" defines`}},
		{whole(Files{"etc/os-release": "ID=talos", "var/run/cdi/nvidia.yaml": "kind: nvidia.com/gpu"}), []string{`ok cdi: "/var/run/cdi/nvidia.yaml" defines`}},
		{whole(Files{"var/run/cdi/nvidia.yaml": "kind: nvidia.com/gpu"}), []string{`warn cdi: "/var/run/cdi/nvidia.yaml" defines`}},
		{whole(Files{"usr/local/libexec/nri/plugins/90-nri-nvidia-driver": ""}), []string{"fail plugin: /usr/local/libexec/nri/plugins/90-nri-nvidia-driver is installed but"}},
		{whole(Files{"usr/lib/systemd/system/nri-nvidia-driver.service": ""}), []string{"warn plugin", "journalctl -u nri-nvidia-driver"}},
		{whole(Files{"sys/fs/selinux/enforce": "1"}), []string{"warn selinux: SELinux is enforcing, and cannot be asked", "setenforce 0"}},
		{whole(Files{"sys/fs/selinux/enforce": "0", "sys/fs/selinux/class/file/": ""}), []string{"ok selinux: not enforcing; if it were"}},
		{whole(Files{"a; b/format": "2"}), []string{`fail plugin: state directory "/a; b" was written`, "1) => run that release"}},
	} {
		cfg := config.New()
		cfg.StateDir = "/a; b"
		cfg.Discover = discover.Options{
			HostRoot:      New(t, c.trees...),
			NVML:          discover.NVMLOff,
			ProcfsTimeout: time.Minute,
		}
		report, err := Examine(t.Context(), cfg)
		Must(t, err)
		text := describe(t, report.Checks)
		for _, want := range c.want {
			if !strings.Contains(text, want) {
				t.Errorf("want %q in\n%s", want, text)
			}
		}
	}
}

func TestWaitEndsOnceTheFilesAreThere(t *testing.T) {
	cfg := config.New()
	cfg.Discover.HostRoot = New(t, hosttest.Module())
	var obstacles []string
	report, err := Wait(t.Context(), cfg, func(obstacle Check) {
		obstacles = append(obstacles, obstacle.Name)
		hosttest.Install().Write(t, cfg.Discover.HostRoot)
	})
	if err != nil || !report.Healthy || fmt.Sprint(obstacles) != "[files]" {
		t.Errorf("got %+v, %v, after %v", report, err, obstacles)
	}
}
