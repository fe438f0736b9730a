package inject

import (
	"fmt"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/driver/layout"
)

func TestContainerFromOurDevicePluginGetsOnlyWhatItsVariablesCallFor(t *testing.T) {
	const ours = "holds:0 hook:install,--tree," + ourTree + "," + layout.AllottedFlag + " "
	for container, want := range map[string]string{
		ours + "sees:all":                           "served [] [the GPU at 0000:00:00.0]",
		ours + "env:NVIDIA_GDRCOPY=enabled":         "served [gdrdrv]",
		ours + "env:NVIDIA_NVSWITCH=enabled":        "served []",
		ours + "env:NVIDIA_REQUIRE_CUDA=cuda>=13.0": "failed []",
		ours + "privileged holds:1 holds:1":         "served [] [the GPU at 0000:01:00.0]",
		ours + "privileged holds:1":                 "served [] []",
		"allotted":                                  "failed []",
	} {
		d := decide(serving, strings.Fields(container)...)
		if got := fmt.Sprint(d.Outcome(), " ", added(d), d.Holds); !strings.HasPrefix(got, want) || d.Reason != ReasonDevicePlugin {
			t.Errorf("%s: got %s by %s", container, got, d.Reason)
		}
		if d.LacksDriver() || d.LacksClasses() != (len(added(d)) > 0) || len(d.Adjustment.GetHooks().GetCreateContainer()) > 0 {
			t.Errorf("%s: it would be restarted, or served twice: %+v", container, d)
		}
	}
	if d := decide(unusable, strings.Fields(ours)...); d.Outcome() != OutcomeSkipped {
		t.Errorf("a daemon with no driver must leave it to the spec, got %+v", d)
	}
}
