package reconcile

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/xid"
	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/reconcile/health"
	"nri-nvidia-driver/internal/reconcile/modprobe"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/roottest"
)

const (
	oldVersion, newVersion = "550.120", "580.95.05"
	queryTime              = time.Second
)

// world is a model of a host, under a simulated clock. Each of its daemons is the real loop with the
// real owner of NVML, and takes a step after a change, when that is due, and when a query ends.
type world struct {
	*testing.T
	// writer and allocator are the elected daemons, or nil.
	writer, allocator *instance
	// writing is held by each task.
	writing sync.Mutex

	// The kernel. version is empty while no module is loaded.
	version string
	load    uint64
	uvm     uint32
	gpus    int
	mig     map[int]bool
	// remade counts how often all MIG devices were made again with the same ids.
	remade int64
	// log has lost its first lines up to overwritten. runs has each GPU's, by bus ID.
	log         []xid.Event
	overwritten int
	runs        map[string]uint64
	// The host's files.
	files   files
	written time.Time
	// partial is set while the files lack nvidia-smi or libcuda.
	partial bool
	// nvml is "", "hang", "crash", "none", "fault", "busy", "advises" for a driver that gives its own verdict, or
	// "relapse" for a GPU that fails as NVML starts it. failing is "", "module", "state", "foreign" or a Part.
	nvml, failing string

	states       map[string]*stateDir
	nodes        map[string]discover.Node
	specs        map[string]specdir.File
	foreignSpec  bool
	exposed      *generation
	operatorBusy bool

	instances []*instance
	// changes counts all that a watcher would notice, and writes what the instances did.
	changes, writes, built int
	// stirred is when a module or a device last came or went.
	stirred time.Time
	// queries has the timeout of each.
	queries []time.Duration
	// rewrites counts the writes of a spec.
	rewrites int
	// check is called with each outcome.
	check func(in *instance, previous, next *plan.Outcome)
}

type files struct {
	version, root string
	build         int
}

type stateDir struct {
	hook        publish.HookState
	noexec      bool
	generations []*generation
	answer      *nvml.Answer
	health      []byte
	nodes       map[string]bool
}

type generation struct {
	record  publish.Generation
	files   files
	damaged bool
}

// instance is a daemon, and its view of the world.
type instance struct {
	*world
	loop *Loop
	dir  string
	// root is its --driver-root, and holds nothing if it is "/empty".
	root     string
	withheld error
	// blocked has the GPUs whose file it cannot read.
	blocked []int
	seen    int
	// read is its place in the kernel's log.
	read     int
	follows  *instance
	previous *plan.Outcome
	query    *query
}

type query struct {
	ctx   context.Context
	end   time.Time
	ended chan struct{}
}

// newWorld has a loaded module with two GPUs and its files, and no instance.
func newWorld(t *testing.T) *world {
	w := &world{
		T: t, gpus: 2, files: files{version: oldVersion}, mig: map[int]bool{}, runs: map[string]uint64{"bus0": 1, "bus1": 1},
		states: map[string]*stateDir{}, nodes: map[string]discover.Node{}, specs: map[string]specdir.File{},
	}
	w.loadModule(oldVersion)
	return w
}

func (w *world) loadModule(version string) {
	w.version, w.uvm = version, 500
	w.load++
	clear(w.mig)
}

func (w *world) install(version string) {
	w.files, w.written = files{version: version, build: w.files.build + 1}, time.Now()
}

// start runs a daemon. The state directory "/bad" cannot be opened.
func (w *world) start(dir, root string) *instance {
	in := &instance{world: w, dir: dir, root: root, seen: -1, previous: &plan.Outcome{}}
	log, _ := test.NewNullLogger()
	in.loop = &Loop{
		Host: in, NVML: &nvml.Owner{Query: in.ask, Saved: in}, Modules: &modprobe.Loader{}, Log: log,
		Settings: plan.Settings{StateDir: dir, Hook: dir + "/bin/hook", ReleaseAfter: time.Minute},
	}
	in.read, in.loop.Health = w.overwritten, &health.Watcher{Kernel: in, NVML: in.loop.NVML, Saved: savedHealth{in}}
	w.instances = append(w.instances, in)
	return in
}

func (w *world) stop(in *instance) {
	in.loop.NVML.Stop()
	in.resign()
	w.instances = slices.DeleteFunc(w.instances, func(other *instance) bool { return other == in })
}

// change alters the host, and then lets time pass.
func (w *world) change(span time.Duration, alter func()) {
	before := fmt.Sprint(w.module(nil))
	if alter(); fmt.Sprint(w.module(nil)) != before {
		w.stirred = time.Now()
	}
	w.changes++
	w.wait(span)
}

func (w *world) wait(span time.Duration) {
	for end, spins := time.Now().Add(span), 0; ; spins++ {
		next := end.Add(1)
		for _, in := range w.instances {
			if !in.due().After(time.Now()) {
				in.step()
			}
		}
		for _, in := range w.instances {
			if due := in.due(); due.Before(next) {
				next = due
			}
		}
		if next.After(end) {
			time.Sleep(time.Until(end))
			return
		}
		if next.After(time.Now()) {
			time.Sleep(time.Until(next))
			spins = 0
		} else if spins > 10 {
			w.Fatal("the daemons keep setting each other off")
		}
	}
}

func (in *instance) due() time.Time {
	times := []time.Time{time.Now().Add(1000 * time.Hour)}
	if in.Changed() || in.loop.Health.Changed() {
		times = append(times, time.Now())
	}
	if due := in.loop.Due(); !due.IsZero() {
		times = append(times, due)
	}
	if in.asking() {
		times = append(times, in.query.end)
	}
	return slices.MinFunc(times, time.Time.Compare)
}

func (in *instance) asking() bool { return in.query != nil && in.query.ctx.Err() == nil }

func (in *instance) step() {
	if in.asking() && !in.query.end.After(time.Now()) {
		close(in.query.ended)
		synctest.Wait()
		in.query = nil
	}
	if work := in.loop.Step(in.Context(), nil).Work; len(work) > 0 {
		in.Fatalf("there is still work: %+v", work)
	}
	synctest.Wait()
	in.seen = in.changes
}

func (w *world) module(blocked []int) *discover.Module {
	node := func(name string, major, minor uint32) discover.Node {
		return discover.Node{Path: "/dev/" + name, Major: major, Minor: minor, Mode: 0o666}
	}
	module := &discover.Module{Version: w.version, Load: w.load, Control: []discover.Node{node("ctl", 195, 255)}}
	if module.UVM = w.uvm != 0; module.UVM {
		module.Control = append(module.Control, node("uvm", w.uvm, 0))
	}
	for i := range w.gpus {
		module.GPUs = append(module.GPUs, discover.GPU{
			Index: i,
			BusID: fmt.Sprint("bus", i),
			UUID:  fmt.Sprint("GPU-", i),
			Node:  node(fmt.Sprint("gpu", i), 195, uint32(i)),
		})
	}
	first := &module.GPUs[0]
	for _, gi := range slices.Sorted(maps.Keys(w.mig)) {
		capability := node(fmt.Sprint("cap", gi), 236, uint32(gi))
		first.MIGMode = true
		first.MIG = append(
			first.MIG,
			discover.MIGDevice{GPUInstance: gi, Capabilities: [2]discover.Node{capability, capability}, Entry: discover.ProcEntry{Seen: w.remade}},
		)
	}
	module.GPUs = slices.DeleteFunc(module.GPUs, func(gpu discover.GPU) bool {
		if slices.Contains(blocked, gpu.Index) {
			module.Unreadable = append(module.Unreadable, "/proc/gpus/"+gpu.BusID+"/information")
		}
		return slices.Contains(blocked, gpu.Index)
	})
	return module
}

func (w *world) generation(dir string) *generation {
	for _, s := range w.states {
		if i := slices.IndexFunc(s.generations, func(g *generation) bool { return g.record.Dir == dir }); i >= 0 {
			return s.generations[i]
		}
	}
	return nil
}

// offer returns the generation that a spec names, and the major number of its UVM node.
func (w *world) offer(file specdir.File) (g *generation, uvm uint32) {
	var spec specs.Spec
	roottest.Must(w, json.Unmarshal(file.Content, &spec))
	for _, node := range spec.ContainerEdits.DeviceNodes {
		if node.Path == "/dev/uvm" {
			uvm = uint32(node.Major)
		}
	}
	return w.generation(path.Dir(layout.InstalledBy(spec.ContainerEdits.Hooks[0].Args))), uvm
}
