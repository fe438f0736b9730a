package daemon

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

func TestLogHasWhatChangesBetweenOutcomes(t *testing.T) {
	serving := func(fault string, problems map[plan.Part]error) *plan.Outcome {
		driver := &discover.Driver{
			Module:  discover.Module{Version: "1.0", GPUs: []discover.GPU{{BusID: "a", Fault: fault}}},
			Install: discover.Install{Root: "/"},
		}
		return &plan.Outcome{
			Module: &driver.Module, Catalog: cdi.Describe(driver, "", ""), Generation: &publish.Generation{Dir: "/1"},
			Problems: problems,
		}
	}
	log, lines := test.NewNullLogger()
	d := &display{monitor: status.NewMonitor("test", log, nil), log: log}
	for _, c := range []struct {
		outcome *plan.Outcome
		want    []string
	}{
		{&plan.Outcome{Err: discover.ErrNoModule}, []string{"waiting, as the NVIDIA kernel module is not loaded"}},
		{&plan.Outcome{Err: discover.ErrNoModule}, nil},
		{serving("", nil), []string{"serving driver 1.0 with 1 GPUs and 0 MIG devices from /1, found under /"}},
		{serving("lost", map[plan.Part]error{plan.PartCDI: errors.New("full")}), []string{"full", "GPU 0 at a is unusable (lost)"}},
		{serving("", nil), []string{"no longer failing"}},
		{serving("lost", nil), []string{"GPU 0 at a is unusable (lost)"}},
	} {
		lines.Reset()
		d.show(c.outcome)
		var got []string
		for _, line := range lines.Entries {
			got = append(got, line.Message)
		}
		if !slices.Equal(got, c.want) {
			t.Fatalf("got %q, want %q", got, c.want)
		}
	}
}

func TestWhyADriverIsNotReady(t *testing.T) {
	module, catalog := &discover.Module{UVM: true}, &cdi.Catalog{}
	for want, outcome := range map[string]plan.Outcome{
		"cannot tell whether":          {Err: errors.New("unreadable")},
		"the kernel module is":         {Module: module, Err: plan.ErrNotYet},
		status.StillLooking:            {Module: module, Catalog: catalog, NVML: nvml.Status{NamesAwaited: true}},
		"the nvidia_uvm module is not": {Module: &discover.Module{}, Catalog: catalog, Problems: map[plan.Part]error{plan.PartUVM: errors.New("the nvidia_uvm module is not loaded")}},
		"":                             {Module: module, Catalog: catalog},
	} {
		if got := summarize(&outcome).Unready; !strings.HasPrefix(got, want) || (got == "") != (want == "") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
