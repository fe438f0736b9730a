package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/pkg/cdi"
)

func pick[T comparable](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// maxGenerations is the one in use, and eight that wait for their release.
const maxGenerations = 9

// events are what a history is made of.
var events = map[string]func(w *world, random *rand.Rand){
	"install":  func(w *world, r *rand.Rand) { w.install(pick(r, oldVersion, oldVersion, newVersion, "")) },
	"load":     func(w *world, r *rand.Rand) { w.loadModule(pick(r, oldVersion, oldVersion, newVersion)) },
	"unload":   func(w *world, _ *rand.Rand) { w.version = "" },
	"uvm":      func(w *world, r *rand.Rand) { w.uvm = pick[uint32](r, 0, 500, 501) },
	"gpus":     func(w *world, r *rand.Rand) { w.gpus = pick(r, 2, 3) },
	"make MIG": func(w *world, r *rand.Rand) { w.mig[r.IntN(3)] = true },
	"end MIG":  func(w *world, r *rand.Rand) { delete(w.mig, r.IntN(3)) },
	"reloads": func(w *world, r *rand.Rand) {
		for range r.IntN(12) {
			w.change(time.Second, func() { w.loadModule(oldVersion) })
		}
	},
	"block": func(w *world, r *rand.Rand) {
		pick(r, w.instances...).blocked = [][]int{nil, nil, {0}, {1}, {0, 1}}[r.IntN(5)]
	},
	"nvml": func(w *world, r *rand.Rand) { w.nvml = pick(r, "", "", "hang", "crash", "none", "fault") },
	"error": func(w *world, r *rand.Rand) {
		w.failing = pick(r, "", "", "", "module", "state", "foreign", "files", "cdi", "hook")
	},
	"other spec": func(w *world, _ *rand.Rand) { w.foreignSpec = !w.foreignSpec },
	"lose specs": func(w *world, _ *rand.Rand) { clear(w.specs) },
	"lose nodes": func(w *world, _ *rand.Rand) { clear(w.nodes) },
	"damage": func(w *world, r *rand.Rand) {
		if g := w.generation(fmt.Sprint("/state/generations/", w.built)); g != nil && r.IntN(2) == 0 {
			g.damaged = true
		} else if s := w.states["/state"]; s != nil {
			s.hook, s.noexec = publish.HookState(r.IntN(4)), r.IntN(2) == 0
		}
	},
	"restart": func(w *world, _ *rand.Rand) {
		w.stop(w.instances[0])
		w.start("/state", "/")
		slices.Reverse(w.instances)
	},
	"second instance": func(w *world, r *rand.Rand) {
		if len(w.instances) > 1 {
			w.stop(w.instances[1])
			return
		}
		second := w.start(pick(r, "/state", "/state", "/other", "/bad"), pick(r, "/", "/srv", "/empty"))
		if r.IntN(4) == 0 {
			second.withheld = errors.New("off")
		}
	},
}

func TestRandomHistories(t *testing.T) {
	names := slices.Sorted(maps.Keys(events))
	for seed := range uint64(150) {
		simulate(t, fmt.Sprint("seed ", seed), func(w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			w.check = func(in *instance, previous, next *plan.Outcome) {
				if broken := brokenPromise(w, in, previous, next); broken != "" {
					w.Fatal(broken)
				}
			}
			w.start("/state", "/")
			for range 40 {
				name := pick(random, names...)
				pause := pick(random, 0, 100*time.Millisecond, time.Second, 3*time.Second, 7*time.Second)
				w.Log(name, pause)
				w.change(pause, func() { events[name](w, random) })
			}
			if broken := settle(w); broken != "" {
				w.Fatal(broken)
			}
		})
	}
}

// brokenPromise checks what must hold of every outcome.
func brokenPromise(w *world, in *instance, previous, next *plan.Outcome) string {
	transient := w.failing == "module" || w.failing == "state"
	stillFits := previous.Catalog != nil && w.version != "" && previous.Generation.Load == w.load
	module, settled := w.module(in.blocked), len(next.Work) == 0
	switch {
	case transient && stillFits && len(module.GPUs) > 0 && next.Catalog == nil:
		return "a transient error withdrew the driver"
	case settled && len(in.state().generations) > maxGenerations:
		return "generations pile up"
	case settled && w.failing == "" && next.Problems[plan.PartCDI] == nil && len(w.instances) == 1 && specIsStale(w):
		return "a spec offers files or numbers that do not fit the module"
	case next.Catalog == nil || w.failing == "module":
		return ""
	}
	g, driver := w.generation(next.Generation.Dir), next.Catalog.Driver()
	switch {
	case g == nil && !transient:
		return "what is offered is released"
	case g != nil && (g.files.version != w.version || g.record.Load != w.load || (g.damaged && !transient)):
		return "files that do not fit the module are offered"
	case fmt.Sprint(driver.Nodes()) != fmt.Sprint(module.Nodes()):
		return "device numbers differ from the kernel's"
	}
	return ""
}

func specIsStale(w *world) bool {
	for _, spec := range w.specs {
		if g, uvm := w.offer(spec); g == nil || g.files.version != w.version || g.record.Load != w.load || uvm != w.uvm {
			return true
		}
	}
	return false
}

// settle repairs the host, and requires that all is then served and nothing more happens.
func settle(w *world) string {
	w.change(5*time.Minute, func() {
		w.failing, w.nvml, w.foreignSpec = "", "", false
		w.uvm = cmp.Or(w.uvm, 500)
		for _, in := range w.instances {
			in.blocked = nil
		}
		if w.version == "" {
			w.loadModule(newVersion)
		}
		w.install(w.version)
	})
	writes, queries := w.writes, len(w.queries)
	w.change(time.Minute, func() {})
	first := w.instances[0].loop.Outcome()
	offered, _ := w.offer(w.specs[cdi.KindGPU])
	switch {
	case w.writes != writes || len(w.queries) != queries:
		return "it does not settle"
	case first.Catalog == nil || len(first.Problems) > 0:
		return fmt.Sprint("the driver is not served well: ", first.Err, first.Problems)
	case first.Faults() != nil || first.NVML.NamingMIG || !first.NVML.Answered:
		return "NVML's answer is missing"
	case len(w.instances[0].state().generations) != 1:
		return "generations are left over"
	case offered == nil || offered.record.Load != w.load || w.exposed == nil || w.exposed.record.Load != w.load:
		return "the specs or the operator's root do not have the driver"
	}
	return ""
}
