package doctor

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/hosttest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

var (
	withChart     = Files{"etc/os-release": "ID=talos"}
	withHalf      = Files{"etc/os-release": "ID=talos", extensionPlugin[1:]: ""}
	withExtension = Files{"etc/os-release": "ID=talos", extensionPlugin[1:]: "", "usr/local/libexec/nri/plugins/nri-nvidia-driver.d/nri-nvidia-hook": ""}
)

func examineTalos(t *testing.T, trees ...Files) []Check {
	cfg := config.New()
	cfg.Discover = discover.Options{HostRoot: New(t, trees...), NVML: discover.NVMLOff, ProcfsTimeout: time.Minute}
	report, err := Examine(t.Context(), cfg)
	Must(t, err)
	return report.Checks
}

func TestFixesOnTalosCanBeDoneThere(t *testing.T) {
	impossible := regexp.MustCompile(` "?--[a-z]+-[a-z]|--nvml|Debian|modprobe|chmod|restart containerd|restart it|cdi generate|driver run|install the (whole )?driver|remove it\b|install it|unmount|remount|its log`)
	module, install := hosttest.Module(), hosttest.Install()
	for _, fault := range [][]Files{
		{{"proc/": ""}}, {module}, {module, install}, {module, install, {"proc/devices": ""}},
		{module, install, {"etc/cdi/a.yaml": "kind: nvidia.com/gpu"}}, {module, install, {"tmp/nvidia-mps/": ""}},
		{module, install, {"sys/module/nvidia/version": "1.2"}}, {module, install, {"run/nvidia/driver/dev/": ""}},
		{module, install, {"sys/fs/selinux/enforce": "1"}},
	} {
		for way, files := range map[string]Files{"chart": withChart, "extension": withExtension, "extension's half": withHalf} {
			for _, check := range examineTalos(t, append(fault, files)...) {
				if impossible.MatchString(check.Fix) || way != "chart" && strings.Contains(check.Fix, "chart") {
					t.Errorf("with the %s: %+v", way, check)
				}
			}
		}
	}
}

func TestSettingsAreNamedAsTheirOwnerKnowsThem(t *testing.T) {
	fix := remedies(status.Skipped{Names: status.Names{Namespace: "media"}, NeedsSharing: true})
	for got, want := range map[string]string{
		forChart(fix):     `add the chart's "sharedGPUNamespaces: [media]", which`,
		forExtension(fix): `add "shared-gpu-namespace: media", which`,
		forExtension("set --nvml=off, or check --nri-socket"): "set \"nvml: off\", or check the setting nri-socket\nSettings go in the machine config",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in %q", want, got)
		}
	}
}

func TestSettingsThatWouldOutlastTheirRemovalAreNamed(t *testing.T) {
	for _, c := range []struct{ version, older, newer, want string }{
		{"v1.14.1", "", "nvml: off", ""}, {"v1.13.9", "nvml: off", "", ""},
		{"v1.14.1", "nvml: off", "", "settings warn"}, {"v1.14.1", "nvml: off", "nvml: off", "settings warn"},
		{"v1.14.1", "trusted-namespace: old", "nvml: off", "settings fail"},
	} {
		checks := fmt.Sprint(examineTalos(t, withExtension, Files{
			"proc/": "", "etc/os-release": "ID=talos\nVERSION_ID=" + c.version, varSettings[1:]: c.older, etcSettings[1:]: c.newer,
		}))
		if got := regexp.MustCompile(`settings (warn|fail)`).FindString(checks); got != c.want {
			t.Errorf("%+v: %s", c, checks)
		}
	}
}
