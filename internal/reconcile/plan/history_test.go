package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/pkg/cdi"
)

func pick[T comparable](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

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
			s.hook, s.noexec = r.IntN(2) == 0, r.IntN(2) == 0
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
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random, w := rand.New(rand.NewPCG(seed, 0)), newWorld(t)
			w.check = func(in *instance, previous, next *Outcome) {
				if broken := brokenPromise(w, in, previous, next); broken != "" {
					t.Fatal(broken)
				}
			}
			w.start("/state", "/")
			for range 40 {
				name := pick(random, names...)
				pause := pick(random, 0, 100*time.Millisecond, time.Second, 3*time.Second, 7*time.Second)
				t.Log(name, pause)
				w.change(pause, func() { events[name](w, random) })
			}
			if broken := settle(w); broken != "" {
				t.Fatal(broken)
			}
		})
	}
}

// brokenPromise checks what must hold of every outcome.
func brokenPromise(w *world, in *instance, previous, next *Outcome) string {
	passing := w.failing == "module" || w.failing == "state"
	stillFits := previous.Catalog != nil && w.version != "" && previous.Generation.Load == w.load
	work, module := next.Work, w.module(in.blocked)
	switch {
	case passing && stillFits && len(module.GPUs) > 0 && (next.Catalog == nil || work.Withdraw || len(work.Specs)+len(work.Release) > 0):
		return "a passing error withdrew the driver"
	case len(w.state(in).generations)-len(work.Release) > maxUnused+1:
		return "generations pile up"
	case work.AskNVML != nil && (in.withheld != nil || previous.Module == nil):
		return "NVML was asked when it must not be"
	case work.AskNVML != nil && w.now.Sub(w.stirred) < 2*time.Second && len(in.blocked) == 0:
		return "NVML was asked before the host was still"
	case work.AskNVML != nil && compareDevices(previous.nvml.kernel, module) != deviceChange{}:
		return "NVML was asked at a change"
	case work.None() && w.failing == "" && next.Problems[PartCDI] == nil && len(w.instances) == 1 && specIsStale(w):
		return "a spec offers files or numbers that do not fit the module"
	case next.Catalog == nil || w.failing == "module":
		return ""
	}
	g, driver := w.generation(next.Generation.Dir), next.Catalog.Driver()
	switch {
	case g == nil && !passing, slices.Contains(work.Release, next.Generation.Dir):
		return "what is offered is released"
	case g != nil && (g.files.version != w.version || g.record.Load != w.load || (g.damaged && !passing)):
		return "files that do not fit the module are offered"
	case fmt.Sprint(driver.Nodes()) != fmt.Sprint(module.Nodes()):
		return "device numbers differ from the kernel's"
	}
	return ""
}

func specIsStale(w *world) bool {
	for _, spec := range w.specs {
		g := w.generation(strings.TrimSuffix(spec.Tree, "/usr"))
		if g == nil || g.files.version != w.version || g.record.Load != w.load ||
			spec.Control["/dev/uvm"].Major != int64(w.uvm) {
			return true
		}
	}
	return false
}

// settle mends the host, and requires that all is then served and nothing more happens.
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
	first, tree := w.instances[0].outcome, w.specs[cdi.KindGPU].Tree
	offered := w.generation(strings.TrimSuffix(tree, "/usr"))
	switch {
	case w.writes != writes || len(w.queries) != queries:
		return "it does not settle"
	case first.Catalog == nil || len(first.Problems) > 0:
		return fmt.Sprint("the driver is not served well: ", first.Err, first.Problems)
	case incomplete(first.Module) || !first.NVML.Answered:
		return "NVML's answer is missing"
	case len(w.state(w.instances[0]).generations) != 1:
		return "generations are left over"
	case offered == nil || offered.record.Load != w.load || w.exposed == nil || w.exposed.record.Load != w.load:
		return "the specs or the operator's root do not have the driver"
	}
	return ""
}
