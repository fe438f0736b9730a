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
	impossible := regexp.MustCompile(` "?--[a-z]+-[a-z]|--nvml|Debian|modprobe|chmod|restart containerd|restart it|cdi generate|driver run|install the (whole )?driver|remove it `)
	module, install := hosttest.Module(), hosttest.Install()
	for _, fault := range [][]Files{
		{{"proc/": ""}}, {module}, {module, install}, {module, install, {"proc/devices": ""}},
		{module, install, {"etc/cdi/a.yaml": "kind: nvidia.com/gpu"}}, {module, install, {"tmp/nvidia-mps/": ""}},
		{module, install, {"sys/module/nvidia/version": "1.2"}},
	} {
		for way, files := range map[string]Files{"chart": withChart, "extension": withExtension} {
			for _, check := range examineTalos(t, append(fault, files)...) {
				if impossible.MatchString(check.Fix) || way == "extension" && strings.Contains(check.Fix, "chart") {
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

func TestSettingsThatAnOlderFileHidesAreAFailure(t *testing.T) {
	for older, hides := range map[string]bool{"": false, "nvml: off": false, "trusted-namespace: old": true} {
		checks := examineTalos(t, withExtension, Files{"proc/": "", etcSettings[1:]: "nvml: off", varSettings[1:]: older})
		if strings.Contains(fmt.Sprint(checks), "settings fail") != hides {
			t.Errorf("with %q: %v", older, checks)
		}
	}
}
