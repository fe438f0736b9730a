package main

import (
	"os"
	"strings"
	"testing"
)

func TestChartNamesThisVersion(t *testing.T) {
	chart, err := os.ReadFile("../../deployments/helm/nri-nvidia-driver/Chart.yaml")
	if err != nil || !strings.Contains(string(chart), `appVersion: "`+version+`"`) {
		t.Errorf("the chart's appVersion is not %s: %v", version, err)
	}
}
