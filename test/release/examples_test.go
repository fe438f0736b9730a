//go:build node

package release

import (
	"regexp"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestReleaseHasEachFileThatTheManualNames(t *testing.T) {
	test(t, func(m machine) {
		sums := m.Read(dist + "SHA256SUMS")
		for _, page := range m.Glob(repo+"/README.md", repo+"/docs/*.md") {
			for _, match := range regexp.MustCompile(`dist/([\w.-]*\w)`).FindAllStringSubmatch(m.Read(page), -1) {
				// Other targets make these.
				if name := match[1]; !strings.Contains(sums, "  "+name+"\n") && !strings.HasPrefix(name, "gpu-check") && name != "performance.svg" {
					t.Errorf("%s names %s", page, match[0])
				}
			}
		}
	})
}

func TestPackedChartRendersAsItsSourceDoes(t *testing.T) {
	test(t, func(m machine) {
		render := func(chart string) node.Result {
			return m.shell(`HOME=$PWD helm template "$1" --set dashboard.enabled=true,prometheusRule.enabled=true,podMonitor.enabled=true`, chart).OK()
		}
		render(dist + "nri-nvidia-driver-chart.tgz").Has(render(repo + "/deployments/helm/nri-nvidia-driver").Has("panels").Output)
	}, "conda")
}

func TestButaneNamesAPrebuiltDriverOnlyWhereFlatcarHasOne(t *testing.T) {
	test(t, func(m machine) {
		m.Command("cat", dist+"flatcar-node.bu").OK("local: nri-nvidia-driver-amd64.raw", "enabled-sysext.conf")
		m.Command("cat", dist+"flatcar-node-arm64.bu").OK("local: nri-nvidia-driver-arm64.raw").Lacks("enabled-sysext.conf", "amd64")
	})
}
