package reconcile

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/pkg/cdi"
)

func (w *world) startAllocator(limits ...uint64) *instance {
	in := w.start("/state", "/")
	in.loop.Settings.DevicePlugin, in.loop.Settings.AllottedLimits, in.loop.NVML.Vets = true, append(limits, 0), true
	return in
}

func (w *world) requireAllotted(want string) {
	w.Helper()
	var spec specs.Spec
	_ = json.Unmarshal(w.specs[cdi.KindAllotted].Content, &spec)
	var names []string
	for _, device := range spec.Devices {
		names = append(names, device.Name)
	}
	if got := fmt.Sprint(names); got != want {
		w.Fatalf("the spec has %s, want %s", got, want)
	}
}

func (in *instance) requireAllottable(want bool) {
	in.Helper()
	o := in.loop.Outcome()
	if got := o.Allots && o.Unallottable == nil && o.NVML.Unvetted == nil; got != want {
		in.Fatalf("allots %t, unallottable %v, unvetted %q", o.Allots, o.Unallottable, o.NVML.Unvetted)
	}
}

func TestAllottedSpec(t *testing.T) {
	simulate(t, "is not written unless the device plugin has been on", func(w *world) {
		w.start("/state", "/")
		w.wait(time.Minute)
		w.requireAllotted("[]")
	})
	simulate(t, "is there only while CUDA can work", func(w *world) {
		in := w.startAllocator()
		w.wait(queryTime - moment)
		in.requireAllottable(false)
		w.wait(moment)
		in.requireAllottable(true)
		for _, c := range []struct {
			change func()
			want   string
		}{
			{func() { w.uvm = 0 }, "[]"},
			{func() { w.nvml = "none"; w.loadModule(oldVersion) }, "[]"},
			{func() { w.nvml = "fault" }, "[GPU-1]"},
			{func() { w.version = "" }, "[]"},
			{func() { w.nvml, w.failing = "", "allotted-spec"; w.loadModule(oldVersion) }, "[]"},
			{func() { w.failing = "" }, "[GPU-1 GPU-0]"},
		} {
			w.change(time.Hour, c.change)
			w.requireAllotted(c.want)
			in.requireAllottable(c.want != "[]")
		}
	})
	simulate(t, "has a card whole only once NVML has seen it leave MIG mode", func(w *world) {
		w.mig[1] = true
		w.startAllocator()
		w.wait(time.Minute)
		w.requireAllotted("[GPU-1 MIG-1]")
		w.change(time.Minute, func() { clear(w.mig) })
		w.requireAllotted("[GPU-1]")
		w.wait(queryTime)
		w.requireAllotted("[GPU-1 GPU-0]")
	})
	simulate(t, "keeps the limits of earlier daemons, whoever is the writer", func(w *world) {
		w.gpus = 1
		w.start("/state", "/")
		w.wait(time.Minute)
		first, second := w.startAllocator(512), w.startAllocator(1024)
		w.wait(time.Minute)
		first.requireAllottable(true)
		second.requireAllottable(false)
		w.requireAllotted("[GPU-0 GPU-0_512MiB]")
		w.change(0, func() { w.stop(first) })
		second.requireAllottable(true)
		w.change(time.Minute, func() { w.stop(second); w.version = "" })
		w.requireAllotted("[]")
		w.change(time.Minute, func() { w.loadModule(oldVersion) })
		w.requireAllotted("[GPU-0 GPU-0_512MiB GPU-0_1024MiB]")
	})
}
