package plan

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"testing"
	"time"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

const (
	oldVersion, newVersion = "550.120", "580.95.05"
	queryTime              = time.Second
)

// world is a model of a host, with a clock of its own. Its instances plan as the
// daemon does: after a change, at their Wake, and when a query ends.
type world struct {
	*testing.T
	now time.Time

	// The kernel. version is empty while no module is loaded.
	version string
	load    uint64
	uvm     uint32
	gpus    int
	mig     map[int]bool
	// remade counts how often all MIG devices were made again with the same ids.
	remade int64
	// The host's files.
	files   files
	written time.Time
	// nvml is "", "hang", "crash", "none" or "fault". failing is "", "module", "state",
	// "foreign" or a Part.
	nvml, failing string

	states       map[string]*state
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
	queries []Query
	// check is called with each outcome.
	check func(in *instance, previous, next *Outcome)
}

type files struct {
	version, root string
	build         int
}

type state struct {
	hook, noexec bool
	generations  []*generation
	answer       *publish.Answer
	nodes        map[string]bool
}

type generation struct {
	record  publish.Generation
	files   files
	damaged bool
}

type instance struct {
	Settings
	// root is its --driver-root, and holds nothing if it is "/empty".
	root     string
	withheld error
	// blocked has the GPUs whose file it cannot read.
	blocked  []int
	outcome  Outcome
	seen     int
	query    *Query
	queryEnd time.Time
}

// newWorld has a loaded module with two GPUs and its files, and no instance.
func newWorld(t *testing.T) *world {
	w := &world{
		T: t, now: time.Unix(1e9, 0), gpus: 2, files: files{version: oldVersion}, mig: map[int]bool{},
		states: map[string]*state{}, nodes: map[string]discover.Node{}, specs: map[string]specdir.File{},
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
	w.files, w.written = files{version: version, build: w.files.build + 1}, w.now
}

// start runs an instance. The state directory "/bad" cannot be opened.
func (w *world) start(stateDir, root string) *instance {
	in := &instance{Settings: Settings{StateDir: stateDir, ReleaseAfter: time.Minute}, root: root, seen: -1}
	w.instances = append(w.instances, in)
	return in
}

func (w *world) stop(in *instance) {
	w.instances = slices.DeleteFunc(w.instances, func(other *instance) bool { return other == in })
}

// change alters the host, and then lets time pass.
func (w *world) change(span time.Duration, alter func()) {
	before := fmt.Sprint(w.module(nil))
	if alter(); fmt.Sprint(w.module(nil)) != before {
		w.stirred = w.now
	}
	w.changes++
	w.wait(span)
}

func (w *world) wait(span time.Duration) {
	for end, spins := w.now.Add(span), 0; ; spins++ {
		next := end.Add(1)
		for _, in := range w.instances {
			if !w.due(in).After(w.now) {
				w.reconcile(in)
			}
		}
		for _, in := range w.instances {
			if due := w.due(in); due.Before(next) {
				next = due
			}
		}
		if next.After(end) {
			w.now = end
			return
		}
		if next.After(w.now) {
			w.now, spins = next, 0
		} else if spins > 10 {
			w.Fatal("the instances keep setting each other off")
		}
	}
}

func (w *world) due(in *instance) time.Time {
	times := []time.Time{w.now.Add(1000 * time.Hour)}
	if in.seen != w.changes {
		times = append(times, w.now)
	}
	if !in.outcome.Wake.IsZero() {
		times = append(times, in.outcome.Wake)
	}
	if in.query != nil {
		times = append(times, in.queryEnd)
	}
	return slices.MinFunc(times, time.Time.Compare)
}

func (w *world) reconcile(in *instance) {
	seen := Observation{Driver: w.observeDriver(in)}
	if in.query != nil && !in.queryEnd.After(w.now) {
		seen.NVML, in.query = w.answer(in.query), nil
	}
	for round := 0; ; round++ {
		seen.Published = w.observePublished(in, seen.Driver)
		previous := in.outcome
		if in.outcome = Next(in.Settings, previous, seen, w.now); w.check != nil {
			w.check(in, &previous, &in.outcome)
		}
		if in.outcome.Work.None() {
			break
		}
		if round == 5 {
			w.Fatalf("there is still work: %+v", in.outcome.Work)
		}
		seen.Results, seen.NVML = w.apply(in, in.outcome.Work), nil
		if in.outcome.Work.OnlyAsks() {
			break
		}
	}
	in.seen = w.changes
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

func (w *world) observeDriver(in *instance) Driver {
	switch {
	case w.failing == "module":
		return Driver{ModuleErr: syscall.EMFILE}
	case w.version == "":
		return Driver{ModuleErr: discover.ErrNoModule}
	}
	seen := Driver{Module: w.module(in.blocked), NVMLWithheld: in.withheld}
	if w.files.version != w.version || in.root == "/empty" {
		seen.InstallErr = &discover.Error{Cause: "no files fit", Fix: "install them"}
		return seen
	}
	nvml := discover.File{Name: "libnvidia-ml.so.1", Source: in.root + "/nvml"}
	seen.Install = &discover.Install{Root: in.root, Libraries: []discover.File{nvml}, Changed: w.written}
	return seen
}

func (w *world) hostFiles(in *instance) files { return files{w.files.version, in.root, w.files.build} }

func (w *world) state(in *instance) *state {
	if w.states[in.StateDir] == nil {
		w.states[in.StateDir] = &state{nodes: map[string]bool{}}
	}
	return w.states[in.StateDir]
}

func (w *world) observePublished(in *instance, driver Driver) (seen Published) {
	seen.Peer = slices.ContainsFunc(
		w.instances,
		func(other *instance) bool { return other != in && other.StateDir != "/bad" },
	)
	if w.failing == "state" {
		return Published{StateErr: syscall.ENOMEM, Specs: slices.Collect(maps.Values(w.specs))}
	}
	if w.failing == "foreign" {
		seen.ForeignErr = syscall.EIO
	} else if w.foreignSpec && driver.Module != nil {
		seen.Specs = []specdir.File{{Kind: cdi.KindGPU, Foreign: true}}
	}
	seen.Specs = slices.AppendSeq(seen.Specs, maps.Values(w.specs))
	if in.StateDir == "/bad" {
		seen.StateErr = errors.New("not ours")
		return seen
	}
	s := w.state(in)
	seen.HookPresent, seen.HookNoexec, seen.Answer = s.hook, s.noexec, s.answer
	seen.OurNodes, seen.OperatorRoot.Taken = slices.Sorted(maps.Keys(s.nodes)), w.operatorBusy
	if w.exposed != nil && !w.operatorBusy {
		seen.OperatorRoot = publish.OperatorRoot{Ours: true, Tree: w.exposed.record.TreeID}
	}
	if driver.Module != nil {
		seen.LackedNodes = slices.DeleteFunc(
			driver.Module.Nodes(),
			func(n discover.Node) bool { return w.nodes[n.Path] == n },
		)
	}
	for _, g := range s.generations {
		found := Generation{
			Dir:     g.record.Dir,
			Record:  &g.record,
			Exposed: g == w.exposed && !w.operatorBusy && !g.damaged,
		}
		if g.damaged {
			found.Damage = errors.New("damaged")
		}
		if driver.Install != nil && g.files != w.hostFiles(in) {
			found.Files = []publish.Comparison{{Change: publish.Renewed, Versioned: true}}
		}
		seen.Generations = append(seen.Generations, found)
	}
	return seen
}

func (w *world) apply(in *instance, work Work) map[Part]error {
	s, results := w.state(in), map[Part]error{}
	do := func(part Part, wanted bool, act func()) {
		if wanted && w.failing == string(part) {
			results[part] = errors.New(string(part) + " failed")
		} else if wanted {
			results[part] = nil
			act()
			w.writes++
			w.changes++
		}
	}
	do(PartHook, work.InstallHook || work.AllowHook, func() {
		s.hook, s.noexec = s.hook || work.InstallHook, s.noexec && !work.AllowHook
	})
	do(PartNodes, len(work.MakeNodes)+len(work.RemoveNodes) > 0, func() {
		for _, node := range work.MakeNodes {
			w.nodes[node.Path], s.nodes[node.Path] = node, true
		}
		for _, path := range work.RemoveNodes {
			delete(w.nodes, path)
			delete(s.nodes, path)
		}
	})
	do(PartFiles, work.Build != nil, func() {
		w.built++
		g := &generation{record: *work.Build, files: w.hostFiles(in)}
		g.record.Dir = fmt.Sprint(publish.GenerationsPath(in.StateDir), "/", w.built)
		g.record.TreeID = rootfs.FileID{Device: uint64(w.built)}
		s.generations = append(s.generations, g)
	})
	do(PartOperatorRoot, work.Withdraw || work.Expose != nil, func() {
		if w.exposed != nil && !work.Withdraw {
			w.Error("one tree was mounted over another")
		}
		if w.exposed = nil; work.Expose != nil {
			w.exposed = w.generation(work.Expose.Dir)
		}
	})
	do(PartCDI, len(work.Specs) > 0, func() {
		for kind, content := range work.Specs {
			if delete(w.specs, kind); content != nil {
				w.specs[kind] = specdir.File{Kind: kind, Content: content, Outline: specdir.OutlineOf(content)}
			}
		}
	})
	do(PartRelease, len(work.Release) > 0, func() {
		s.generations = slices.DeleteFunc(
			s.generations,
			func(g *generation) bool { return slices.Contains(work.Release, g.record.Dir) },
		)
	})
	if work.SaveAnswer != nil {
		s.answer = work.SaveAnswer
		w.writes++
		w.changes++
	}
	w.applyNVML(in, work)
	return results
}

func (w *world) applyNVML(in *instance, work Work) {
	if work.StopNVML {
		in.query = nil
	}
	if work.AskNVML == nil {
		return
	}
	if in.query != nil {
		w.Error("a second query began beside the first")
	}
	in.query, in.queryEnd, w.queries = work.AskNVML, w.now.Add(queryTime), append(w.queries, *work.AskNVML)
	if w.nvml == "hang" {
		in.queryEnd = w.now.Add(work.AskNVML.Timeout)
	}
}

func (w *world) generation(dir string) *generation {
	for _, s := range w.states {
		if i := slices.IndexFunc(s.generations, func(g *generation) bool { return g.record.Dir == dir }); i >= 0 {
			return s.generations[i]
		}
	}
	return nil
}

// answer indexes the GPUs in reverse, and names MIG devices by their instance.
func (w *world) answer(query *Query) *NVMLResult {
	errs := map[string]error{
		"hang":  context.DeadlineExceeded,
		"crash": errors.New("crashed"),
		"none":  probe.ErrNoGPU,
	}
	if err := errs[w.nvml]; err != nil {
		return &NVMLResult{Err: err}
	}
	module := *query.Module
	module.CUDAVersion, module.GPUs = "12.4", slices.Clone(module.GPUs)
	for i := range module.GPUs {
		gpu := &module.GPUs[i]
		gpu.Index, gpu.MIG = len(module.GPUs)-1-i, slices.Clone(gpu.MIG)
		for j := range gpu.MIG {
			gpu.MIG[j].Index, gpu.MIG[j].UUID = j, fmt.Sprint("MIG-", gpu.MIG[j].GPUInstance)
		}
	}
	if w.nvml == "fault" {
		module.GPUs[0].Fault = "lost"
	}
	return &NVMLResult{Module: &module}
}
