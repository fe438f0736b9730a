package main

import (
	"strings"
	"testing"

	"nri-nvidia-driver/test/fixture/hosttest"
	"nri-nvidia-driver/test/fixture/roottest"
	"nri-nvidia-driver/test/fixture/userns"
)

func TestExitCodeTellsBadUsageFromFailure(t *testing.T) {
	withDriver := " --nvml=off --config=/dev/null --host-root=" + roottest.New(t, hosttest.Module(), hosttest.Install())
	without := " --config=/dev/null --host-root=" + roottest.New(t, roottest.Files{"proc/": ""})
	for line, want := range map[string]struct {
		code int
		text string
	}{
		"discover -o JSON" + withDriver:        {0, `"` + hosttest.Version + `"`},
		"discover" + without:                   {exitFailure, "not loaded"},
		"doctor" + without:                     {exitFailure, "fix: install the driver"},
		"discover -o yaml" + without:           {exitUsage, "give table or json"},
		"cdi generate --management" + without:  {exitUsage, "add --output"},
		"discover --config=/no/such/file.yaml": {exitUsage, "correct --config"},
		"discovery":                            {exitUsage, "unknown command"},
	} {
		var output strings.Builder
		if code := execute(t.Context(), strings.Fields(line), &output, &output); code != want.code || !strings.Contains(output.String(), want.text) {
			t.Errorf("%s: got %d and\n%s\nwant %+v", line, code, &output, want)
		}
	}
}

func TestGenerateThenCleanup(t *testing.T) {
	if !userns.Enter(t) {
		return
	}
	flags := " --nvml=off --config=/dev/null --host-root=" + userns.Host(t, hosttest.Module(), hosttest.Install())
	for _, c := range [][2]string{
		{"discover", "Tesla T4"},
		{"cdi generate -o yaml --management", "kind: management.nvidia.com/gpu"},
		{"cleanup -o json", `"/run/nvidia/driver/usr (mount)"`},
		{"cdi generate", "/var/run/cdi/nri-nvidia-driver.json"},
		{"doctor --wait", "2 libraries"},
		{"cleanup", "removed /var/run/cdi/nri-nvidia-driver.json"},
		{"cleanup", "nothing of ours"},
	} {
		var output strings.Builder
		if code := execute(t.Context(), strings.Fields(c[0]+flags), &output, &output); code != 0 || !strings.Contains(output.String(), c[1]) {
			t.Errorf("%s: got %d and\n%s\nwant %q", c[0], code, &output, c[1])
		}
	}
}
