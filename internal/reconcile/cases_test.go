package reconcile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/pkg/cdi"
)

// step is a change to the host, the time that then passes, and words that must be
// in the summary of the first instance.
type step struct {
	change func(w *world)
	wait   time.Duration
	want   string
}

const second, moment = time.Second, time.Millisecond

// The waits that the manual states.
const settleTime, retryInterval, afterLoad, firstNVMLRetry = 300 * moment, 2 * second, 5 * second, 10 * second

func nothing(*world) {}

// cases begin on a host that has been served for a while: one generation, two MIG
// devices, and one query.
var cases = map[string][]step{
	"nothing happens": {{nothing, time.Hour, "serving built=1 queries=1 MIG-1 MIG-2 cuda spec exposed healthy=2"}},
	"the module is unloaded": {
		{func(w *world) { w.version = "" }, 0, "!serving !spec !exposed !failing generations=1 nodes=0"},
		{nothing, time.Minute, "generations=0 queries=1"},
	},
	"the files are upgraded before the module": {
		{func(w *world) { w.install(newVersion) }, time.Hour, "serving failing=files built=1 queries=1"},
		{func(w *world) { w.loadModule(newVersion) }, 0, "serving !failing built=2 generations=2 !cuda"},
	},
	"the module is upgraded before the files": {
		{func(w *world) { w.loadModule(newVersion) }, time.Hour, "!serving !spec failing=driver queries=1"},
		{func(w *world) { w.install(newVersion) }, settleTime - moment, "!serving failing=driver"},
		{nothing, moment, "serving !failing"},
	},
	"an installer pauses before nvidia-smi": {
		{func(w *world) { w.loadModule(newVersion); w.install(newVersion); w.partial = true }, 9 * second, "!serving built=1"},
		{func(w *world) { w.install(newVersion); w.partial = false }, settleTime, "serving !failing built=2"},
	},
	"the host has no nvidia-smi": {
		{func(w *world) { w.loadModule(newVersion); w.install(newVersion); w.partial = true }, 10 * second, "serving !failing built=2"},
	},
	"an earlier release built the generation": {
		{func(w *world) { w.instances[0].state().generations[0].record.Revision = 0 }, time.Hour, "serving exposed !failing built=2 generations=2 queries=1"},
		{func(w *world) { w.loadModule(oldVersion) }, time.Hour, "serving built=3 generations=1"},
	},
	"an earlier release built it, and the host's files have moved on": {
		{func(w *world) {
			w.instances[0].state().generations[0].record.Revision = 0
			w.install(newVersion)
		}, time.Hour, "serving failing=files built=1"},
	},
	"a build fails": {
		{func(w *world) { w.failing = "files"; w.install(oldVersion) }, time.Minute, "serving failing=files built=1"},
		{func(w *world) { w.failing = "" }, retryInterval, "!failing built=2"},
	},
	"procfs cannot be read": {
		{func(w *world) { w.failing = "module" }, time.Hour, "serving spec exposed MIG-1 failing=read generations=1"},
		{func(w *world) { w.failing = "" }, time.Hour, "serving !failing built=1 queries=1"},
	},
	"procfs cannot be read at a start": {
		{func(w *world) { w.failing = "module"; restart(w) }, time.Hour, "!serving spec exposed failing=driver,read"},
	},
	"the state directory cannot be read, and the module is unloaded": {
		{func(w *world) { w.failing, w.version = "state", "" }, 0, "!serving !spec"},
	},
	"the state directory cannot be read, and UVM is reloaded": {
		{func(w *world) { w.failing, w.uvm = "state", 400 }, 0, "serving uvm=400 failing=read"},
	},
	"a GPU's file blocks": {{block(1), 0, "serving healthy=1 faulty=1 failing=read nodes=6"}},
	"a GPU's file blocks for a while": {
		{block(0), time.Hour, "serving !MIG-1 queries=1"},
		{block(), 0, "MIG-1 healthy=2"},
		{nothing, time.Hour, "queries=1"},
	},
	"every GPU's file blocks after a restart": {
		{func(w *world) { restart(w); block(0, 1)(w) }, time.Hour, "!serving faulty=2 named-in-spec exposed queries=1"},
		{func(w *world) { w.uvm = 400 }, 0, "!spec failing=driver,read"},
		{block(), 0, "serving spec MIG-1 !failing"},
	},
	"other programs' specs cannot be read": {
		{func(w *world) { w.failing = "foreign"; w.loadModule(oldVersion) }, 0, "serving spec failing=read"},
		{func(w *world) { w.failing, w.foreignSpec = "", true }, 0, "!spec !failing"},
		{func(w *world) { w.failing = "foreign" }, time.Hour, "serving !spec"},
	},
	"the hook is lost and cannot be installed": {
		{func(w *world) { w.failing, w.states["/state"].hook = "hook", publish.HookMissing }, 0, "!serving failing=driver,hook"},
		{func(w *world) { w.failing = "" }, retryInterval, "serving !failing spec"},
	},
	"a restart with another hook": {
		{func(w *world) { w.states["/state"].hook = publish.HookMissing; restart(w) }, 0, "serving spec rewrites=0"},
	},
	"a command of another build links the hook's names, and ours cannot be installed again": {
		{func(w *world) { w.failing, w.states["/state"].hook = "hook", publish.HookBorrowed }, time.Minute, "serving spec rewrites=0 failing=hook"},
	},
	"another driver takes the operator's root": {
		{func(w *world) { w.operatorBusy = true }, 0, "serving failing=operator-root"},
	},
	"another program writes a spec": {
		{func(w *world) { w.foreignSpec = true }, 0, "serving !spec !failing"},
		{func(w *world) { w.foreignSpec = false }, 0, "spec"},
	},

	"UVM goes and comes back": {
		{func(w *world) { w.uvm = 0 }, time.Hour, "uvm=0 MIG-1 cuda failing=uvm queries=1"},
		{func(w *world) { w.uvm = 400 }, 0, "uvm=400 MIG-1 cuda"},
		{nothing, time.Hour, "queries=1"},
	},
	"a MIG device is destroyed and made again": {
		{func(w *world) { delete(w.mig, 1) }, time.Minute - moment, "!MIG-1 MIG-2 !numbered queries=1"},
		{nothing, time.Hour, "numbered queries=2"},
		{func(w *world) { w.mig[1] = true }, 2*second - moment, "!MIG-1 MIG-2 !numbered queries=2"},
		{nothing, moment + queryTime, "MIG-1 MIG-2 numbered queries=3"},
	},
	"a MIG device is made again between two looks": {
		{func(w *world) { w.remade++ }, 0, "!MIG-1 !named-in-spec"},
		{nothing, 2*second + queryTime, "MIG-1 queries=2"},
	},
	"a MIG device is made again while we are away": {
		{func(w *world) { w.remade++; restart(w) }, 0, "!MIG-1 !named-in-spec"},
		{nothing, afterLoad + queryTime, "MIG-1 queries=2"},
	},
	"the GPU that NVML puts first is unbound": {
		{func(w *world) { w.gpus = 1 }, 0, "first=GPU-0"},
		{restart, time.Hour, "first=GPU-0 queries=1"},
	},
	"MIG devices are made one after another": {
		{func(w *world) { w.mig[3] = true }, second, ""},
		{func(w *world) { w.mig[4] = true }, second, ""},
		{func(w *world) { w.mig[5] = true }, second, "queries=1"},
		{nothing, time.Hour, "MIG-5 queries=2"},
	},
	"an unload begins before the first query": {
		{func(w *world) { w.loadModule(oldVersion) }, afterLoad - moment, "serving queries=1"},
		{func(w *world) { w.uvm = 0 }, time.Minute - moment, "queries=1"},
		{func(w *world) { w.version = "" }, time.Hour, "queries=1"},
	},
	"an unload begins during a query": {
		{func(w *world) { w.nvml = "hang"; w.loadModule(oldVersion) }, afterLoad, "asking queries=2"},
		{func(w *world) { w.uvm = 0 }, time.Minute - moment, "!asking failing=uvm queries=2"},
	},
	"UVM is reloaded during a query": {
		{func(w *world) { w.nvml, w.mig[3] = "hang", true }, 2 * second, "asking"},
		{func(w *world) { w.uvm = 400 }, 0, "uvm=400 MIG-1 !MIG-3"},
	},
	"NVML hangs": {
		{func(w *world) { w.nvml, w.mig[3] = "hang", true }, 2 * second, "timeout=37.5s"},
		{nothing, 37500*moment + firstNVMLRetry, "timeout=1m15s failing=nvml serving MIG-1"},
		{nothing, time.Hour, "timeout=5m0s"},
		{func(w *world) { w.nvml = "" }, time.Hour, "MIG-3 !failing"},
	},
	"NVML fails over a device that then goes": {
		{func(w *world) { w.nvml, w.mig[3] = "crash", true }, 5 * second, "failing=nvml queries=2"},
		{func(w *world) { delete(w.mig, 3) }, time.Hour, "!failing queries=2"},
	},
	"NVML fails for long, and later once more": {
		{func(w *world) { w.nvml, w.mig[3] = "crash", true }, time.Hour, "failing=nvml"},
		{func(w *world) { delete(w.mig, 3) }, time.Hour, "!failing"},
		{func(w *world) { w.mig[4] = true }, 5 * second, "failing=nvml"},
		{func(w *world) { w.nvml = "" }, firstNVMLRetry, "MIG-4 !failing"},
	},
	"NVML finds no GPU": {
		{func(w *world) { w.nvml = "none"; w.loadModule(oldVersion) }, 10 * second, "serving faulty=2 failing=nvml"},
		{func(w *world) { w.nvml, w.uvm = "crash", 400 }, time.Hour, "faulty=2"},
		{func(w *world) { w.nvml = "" }, time.Hour, "healthy=2 !failing"},
	},
	"the device that a query is for goes out of sight": {
		{func(w *world) { w.nvml, w.mig[3] = "hang", true }, 2 * second, "asking"},
		{block(0), 0, "!asking"},
	},
	"a faulty GPU recovers": {
		{func(w *world) { w.nvml = "fault"; w.loadModule(oldVersion) }, 10 * second, "healthy=1 faulty=1 queries=2"},
		{func(w *world) { w.nvml = "" }, time.Hour, "healthy=2 queries=3"},
	},

	"a restart with MIG": {
		{restart, 0, "serving MIG-1 cuda built=1 queries=1"},
		{nothing, time.Hour, "queries=1"},
	},
	"a restart without": {{func(w *world) { clear(w.mig) }, 0, ""}, {restart, time.Hour, "cuda queries=1"}},
	"a restart with NVML off": {
		{func(w *world) { restart(w); w.instances[0].withheld = errors.New("off") }, time.Hour,
			"serving !MIG-1 !failing queries=1"},
	},
	"a restart with no saved answer": {
		{func(w *world) { w.states["/state"].answer = nil; restart(w) }, 0, "spec !named-in-spec"},
		{nothing, time.Minute, "MIG-1 named-in-spec queries=2"},
	},
	"a restart with no saved answer and new numbers": {
		{func(w *world) { w.states["/state"].answer, w.uvm = nil, 400; restart(w) }, 0, "spec !named-in-spec"},
	},
	"an upgrade with no saved answer": {
		{func(w *world) { w.states["/state"].answer = nil; w.start("/state", "/") }, time.Minute, "rewrites=0 queries=1"},
		{func(w *world) { w.stop(w.instances[0]) }, 0, "writer rewrites=0 named-in-spec"},
	},
	"an upgrade from a daemon that does not ask NVML": {
		{func(w *world) {
			w.states["/state"].answer = nil
			restart(w)
			w.instances[0].withheld = errors.New("off")
		}, 0, "!named-in-spec"},
		{func(w *world) { w.start("/state", "/") }, time.Minute, "writer !named-in-spec queries=2"},
		{func(w *world) { w.stop(w.instances[0]) }, 0, "writer named-in-spec queries=2"},
	},
	"a second instance brings the files that the writer lacks": {
		{func(w *world) { w.instances[0].root = "/empty"; w.loadModule(oldVersion) }, 0, "!serving !writer"},
		{func(w *world) { w.start("/state", "/srv") }, 0, "serving spec exposed root=/srv"},
	},
	"the same, in another state directory": {
		{func(w *world) { w.instances[0].root = "/empty"; w.loadModule(oldVersion) }, 0, "!serving !spec !left-to-peer"},
		{func(w *world) { w.start("/other", "/") }, time.Minute, "!serving spec exposed left-to-peer"},
		{func(w *world) { w.stop(w.instances[1]) }, 0, "!left-to-peer"},
	},
	"a second instance that cannot read a GPU": {
		{func(w *world) { w.start("/state", "/").blocked = []int{0} }, 0, "MIG-1"},
		{nothing, time.Hour, "MIG-1 queries=1"},
	},
	"an instance with another state directory has ended": {
		{func(w *world) { w.start("/other", "/") }, time.Minute, "spec"},
		{func(w *world) { w.stop(w.instances[1]); w.loadModule(newVersion) }, 0, "!serving !spec"},
	},
	"a second instance that cannot publish": {
		{func(w *world) { w.start("/bad", "/"); w.start("/other", "/empty") }, time.Minute, "spec exposed rewrites=0"},
	},
	"a second instance with another driver root": {
		{func(w *world) { w.start("/state", "/srv") }, 10 * time.Minute, "built=1 rewrites=0 root=/"},
		{func(w *world) { w.stop(w.instances[0]) }, 0, "writer built=2 root=/srv"},
	},
}

func block(gpus ...int) func(*world) { return func(w *world) { w.instances[0].blocked = gpus } }

func restart(w *world) {
	w.stop(w.instances[0])
	w.start("/state", "/")
}

func TestCases(t *testing.T) {
	for name, steps := range cases {
		simulate(t, name, func(w *world) {
			w.mig[1], w.mig[2] = true, true
			w.start("/state", "/")
			w.wait(time.Minute)
			w.rewrites = 0
			for i, step := range steps {
				w.change(step.wait, func() { step.change(w) })
				for word := range strings.FieldsSeq(step.want) {
					if got := summary(w); !slices.Contains(got, word) {
						w.Fatalf("step %d: got %q, want %q", i+1, got, step.want)
					}
				}
			}
		})
	}
}

func simulate(t *testing.T, name string, history func(w *world)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) { history(newWorld(t)) })
	})
}

// summary has "!word" for what does not hold.
func summary(w *world) []string {
	o, s := w.instances[0].loop.Outcome(), w.states["/state"]
	healthy, faulty := o.CountGPUs()
	words := strings.Fields(fmt.Sprintf("built=%d generations=%d nodes=%d queries=%d timeout=%s healthy=%d faulty=%d",
		w.built, len(s.generations), len(w.nodes), len(w.queries), w.queries[len(w.queries)-1], healthy, faulty))
	words = append(words, fmt.Sprint("rewrites=", w.rewrites))
	spec := string(w.specs[cdi.KindGPU].Content)
	facts := map[string]bool{
		"serving": o.Catalog != nil, "asking": w.instances[0].asking(), "exposed": w.exposed != nil,
		"spec": spec != "", "named-in-spec": strings.Contains(spec, "MIG-1"), "failing": len(o.Problems) > 0,
		"writer": w.writer == w.instances[0], "left-to-peer": o.PeerServes,
		"numbered": o.Catalog != nil && o.Catalog.Device("1:0") != nil,
		"cuda":     o.Module != nil && o.Module.CUDAVersion != "",
	}
	for gi := range 6 {
		name := fmt.Sprint("MIG-", gi)
		facts[name] = o.Catalog != nil && o.Catalog.Device(name) != nil
	}
	for _, word := range slices.Sorted(maps.Keys(facts)) {
		if !facts[word] {
			word = "!" + word
		}
		words = append(words, word)
	}
	var parts []string
	for _, part := range slices.Sorted(maps.Keys(o.Problems)) {
		parts = append(parts, string(part))
	}
	if words = append(words, "failing="+strings.Join(parts, ",")); o.Catalog == nil {
		return words
	}
	if first := o.Catalog.Device("0"); first != nil {
		words = append(words, "first="+first.GPUs[0].UUID)
	}
	uvm := uint32(0)
	if control := o.Catalog.Driver().Control; len(control) > 1 {
		uvm = control[1].Major
	}
	return append(words, fmt.Sprint("uvm=", uvm), "root="+o.Install.Root)
}
