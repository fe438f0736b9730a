package reconcile

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"nri-nvidia-driver/internal/driver/xid"
	"nri-nvidia-driver/pkg/cdi"
)

// healthStep is a change, and what holds some time later: the faults, and how many queries there have been since the change.
type healthStep struct {
	change  func(w *world)
	span    time.Duration
	faults  string
	queries int
}

func logs(kind xid.Kind, instance int, code xid.Code) func(*world) {
	return func(w *world) {
		w.log = append(w.log, xid.Event{Kind: kind, Place: xid.Place{BusID: "bus0", GPUInstance: instance}, Code: code})
	}
}

func all(changes ...func(*world)) func(*world) {
	return func(w *world) {
		for _, change := range changes {
			change(w)
		}
	}
}

func TestFatalErrorMarksADeviceUntilItIsReset(t *testing.T) {
	const second, hour = time.Second, time.Hour
	var (
		fatal    = logs(xid.Fatal, xid.WholeGPU, 48)
		reset    = func(w *world) { w.runs["bus0"] += 2 }
		stops    = func(w *world) { w.runs["bus0"] = 0 }
		wraps    = func(w *world) { w.overwritten = len(w.log) }
		leaves   = func(w *world) { w.stop(w.instances[0]) }
		comes    = func(w *world) { w.start("/state", "") }
		nvmlSays = func(mode string) func(*world) { return func(w *world) { w.nvml = mode } }
		sliced   = healthStep{func(w *world) { w.mig[1], w.mig[2] = true, true }, hour, "", 1}
		marked   = healthStep{fatal, 0, "bus0:48", 0}
	)
	for name, steps := range map[string][]healthStep{
		"and NVML stays out of the reset's way": {marked, {all(), hour, "bus0:48", 0}, {reset, second, "bus0:48", 0}, {all(), 6 * second, "", 1}, {all(), hour, "", 0}},
		"for its first cause":                   {marked, {logs(xid.Fatal, xid.WholeGPU, 119), hour, "bus0:48", 0}},
		"or its last user has ended":            {marked, {stops, hour, "", 1}},
		"and NVML finds it in order":            {marked, {all(nvmlSays("fault"), reset), time.Minute, "bus0:48", 3}, {all(nvmlSays(""), reset), 7 * second, "", 1}},
		"not just busy":                         {marked, {all(nvmlSays("busy"), reset), time.Minute, "bus0:48", 3}, {nvmlSays(""), hour, "", 1}},
		"and does not fail again":               {marked, {all(nvmlSays("relapse"), stops), hour, "bus0:119", 11}},
		"or the module is reloaded":             {marked, {func(w *world) { w.loadModule(oldVersion) }, 0, "", 0}},
		"as the log alone may show":             {{all(leaves, fatal, logs(xid.Loaded, 0, 0), comes), hour, "", 0}},
		"or the card is bound again":            {{all(fatal, func(w *world) { w.log[0].BusID = "bus1" }), 0, "bus1:48", 0}, {func(w *world) { w.gpus = 1 }, 0, "", 0}, {func(w *world) { w.gpus = 2 }, hour, "", 1}},
		"a card that leaves the bus is lost": {
			{all(logs(xid.Fatal, xid.WholeGPU, xid.OffTheBus), func(w *world) { w.log[0].BusID, w.gpus = "bus1", 1 }), 0, "bus1:lost", 0},
			{all(logs(xid.Loaded, 0, 0), func(w *world) { w.loadModule(oldVersion) }), hour, "bus1:lost", 1},
			{all(leaves, comes), hour, "bus1:lost", 0}, {func(w *world) { w.gpus = 2 }, 0, "", 0},
		},
		"or the driver retracts its verdict":     {{logs(xid.Fatal, xid.WholeGPU, xid.Verdict), 0, "bus0:154", 0}, {logs(xid.Retracted, xid.WholeGPU, xid.Verdict), 0, "", 0}},
		"which ends no other mark":               {marked, {logs(xid.Retracted, xid.WholeGPU, xid.Verdict), hour, "bus0:48", 0}},
		"across our restart and the log's wrap":  {marked, {all(leaves, wraps, comes), hour, "bus0:48", 0}, {all(leaves, reset, comes), hour, "", 1}},
		"and an old line does not count twice":   {marked, {reset, hour, "", 1}, {all(leaves, comes), hour, "", 0}},
		"also from before our start":             {{all(leaves, fatal, comes), hour, "bus0:48", 1}, {reset, hour, "", 1}},
		"unless the driver says that it is over": {{all(leaves, fatal, nvmlSays("advises"), comes), hour, "", 1}},
		"but not on NVML's word for a new one":   {{all(nvmlSays("advises"), fatal), hour, "bus0:48", 0}},
		"with NVML off, only by a reload":        {{all(func(w *world) { w.instances[0].withheld = errors.New("off") }, fatal, stops), hour, "bus0:48", 0}},
		"one MIG instance, until it is remade":   {sliced, {logs(xid.Fatal, 2, 48), hour, "bus0/2:48", 0}, {func(w *world) { w.remade++ }, 0, "", 0}},
		"or its GPU is reset":                    {sliced, {logs(xid.Fatal, 2, 48), 0, "bus0/2:48", 0}, {reset, hour, "", 1}},
		"an idle GPU that no longer starts": {
			{logs(xid.Unstarted, xid.WholeGPU, 0), 10 * second, "", 1}, {logs(xid.Unstarted, xid.WholeGPU, 0), hour, "", 0},
			{all(nvmlSays("fault"), logs(xid.Unstarted, xid.WholeGPU, 0)), 7 * second, "bus0:lost", 1}, {nvmlSays(""), hour, "", 1},
		},
		"lost lines have NVML look, but seldom": {{all(nvmlSays("advises"), fatal, wraps), time.Minute, "", 1}, {all(fatal, wraps), time.Minute, "", 0}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				w.start("/state", "")
				w.wait(hour)
				for i, step := range steps {
					before := len(w.queries)
					w.change(step.span, func() { step.change(w) })
					if faults, queries := faultsOf(w), len(w.queries)-before; faults != step.faults || queries != step.queries {
						t.Fatalf("step %d: got %q after %d queries, want %q after %d", i, faults, queries, step.faults, step.queries)
					}
				}
				w.stop(w.instances[0])
			})
		})
	}
}

// faultsOf also requires that the CDI spec has exactly the devices without one.
func faultsOf(w *world) string {
	var faults []string
	note := func(place, uuid, fault string, served bool) {
		if code, _, _ := strings.Cut(strings.TrimPrefix(fault, "Xid "), ":"); fault != "" {
			faults = append(faults, place+":"+code)
		}
		if uuid != "" && strings.Contains(string(w.specs[cdi.KindGPU].Content), `"`+uuid+`"`) != served {
			w.Errorf("the spec is wrong about %s", uuid)
		}
	}
	for _, busID := range w.instances[0].loop.Outcome().Module.Lost {
		note(busID, "", "lost", false)
	}
	for _, gpu := range w.instances[0].loop.Outcome().Module.GPUs {
		note(gpu.BusID, gpu.UUID, gpu.Fault, gpu.Fault == "")
		for _, mig := range gpu.MIG {
			note(fmt.Sprint(gpu.BusID, "/", mig.GPUInstance), mig.UUID, mig.Fault, gpu.Fault+mig.Fault == "")
		}
	}
	return strings.Join(faults, " ")
}
