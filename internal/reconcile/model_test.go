package reconcile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"nri-nvidia-driver/internal/driver/xid"
	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/reconcile/health"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

// An instance is its loop's Host, Publisher, NVML and saved answer.

func (in *instance) state() *stateDir {
	if in.states[in.dir] == nil {
		in.states[in.dir] = &stateDir{nodes: map[string]bool{}}
	}
	return in.states[in.dir]
}

func (in *instance) hostFiles() files { return files{in.files.version, in.root, in.files.build} }

func (in *instance) Changed() bool {
	return in.seen != in.changes || (in.follows != nil && in.follows != in.writer)
}

func (in *instance) Begin() plan.Driver {
	if in.follows = in.writer; in.follows == in {
		in.follows = nil
	}
	seen := plan.Driver{Writer: in.follows == nil, PeerAllots: in.allocator != nil && in.allocator != in}
	switch {
	case in.failing == "module":
		seen.ModuleErr = syscall.EMFILE
	case in.version == "":
		seen.ModuleErr = discover.ErrNoModule
	case in.files.version != in.version || in.root == "/empty":
		seen.Module, seen.NVMLWithheld = in.module(in.blocked), in.withheld
		seen.InstallErr = &discover.Error{Cause: "no files fit", Fix: "install them"}
	default:
		seen.Module, seen.NVMLWithheld = in.module(in.blocked), in.withheld
		library := discover.File{Name: "libnvidia-ml.so.1", Source: in.root + "/nvml"}
		seen.Install = &discover.Install{Root: in.root, Libraries: []discover.File{library}, Changed: in.written, Partial: in.partial}
	}
	return seen
}

func (in *instance) End() {}

func (in *instance) Fabric(*discover.Module) error { return nil }

func (in *instance) Run(busID string) uint64 { return in.runs[busID] }

func (in *instance) Drain(each func(uint64, xid.Event)) (overrun bool) {
	overrun, in.read = in.read < in.overwritten, max(in.read, in.overwritten)
	for ; in.read < len(in.log); in.read++ {
		each(uint64(in.read), in.log[in.read])
	}
	return overrun
}

// savedHealth is a state directory's record.
type savedHealth struct{ *instance }

func (s savedHealth) Load() (record *health.Record) {
	_ = json.Unmarshal(s.state().health, &record)
	return record
}

func (s savedHealth) Save(record *health.Record) { s.state().health, _ = json.Marshal(record) }

func (in *instance) resign() {
	if in.writer == in {
		in.writer = nil
	}
	if in.allocator == in {
		in.allocator = nil
	}
}

func (in *instance) Stand(servesDriver, allots bool) {
	if in.resign(); servesDriver && in.follows == nil {
		in.writer = in
	}
	if allots {
		in.allocator = in
	}
	if in.check != nil {
		in.check(in, in.previous, in.loop.Outcome())
	}
	in.previous = in.loop.Outcome()
}

func (in *instance) Published(driver plan.Driver) (seen plan.Published) {
	if in.failing == "state" {
		return plan.Published{StateErr: syscall.ENOMEM, Specs: slices.Collect(maps.Values(in.specs))}
	}
	if in.failing == "foreign" {
		seen.ForeignErr = syscall.EIO
	} else if in.foreignSpec && driver.Module != nil {
		seen.Specs = []specdir.File{{Kind: cdi.KindGPU, Foreign: true}}
	}
	seen.Specs = slices.AppendSeq(seen.Specs, maps.Values(in.specs))
	if in.dir == "/bad" {
		seen.StateErr = errors.New("not ours")
		return seen
	}
	s := in.state()
	seen.Hook, seen.HookNoexec = s.hook, s.noexec
	seen.OurNodes, seen.OperatorRoot.Taken = slices.Sorted(maps.Keys(s.nodes)), in.operatorBusy
	seen.OperatorRoot.Ours = in.exposed != nil && !in.operatorBusy
	if driver.Module != nil {
		seen.MissingNodes = slices.DeleteFunc(driver.Module.Nodes(), func(n discover.Node) bool { return in.nodes[n.Path] == n })
	}
	for _, g := range s.generations {
		found := plan.Generation{Dir: g.record.Dir, Record: &g.record}
		if driver.Module != nil && g.record.Fits(driver.Module) && !g.damaged {
			found.Usable, found.Outdated, found.Exposed = true, g.record.Revision < publish.Revision, g == in.exposed && !in.operatorBusy
			if driver.Install != nil && g.files != in.hostFiles() {
				found.Superseded = true
			}
		}
		seen.Generations = append(seen.Generations, found)
	}
	return seen
}

func (in *instance) Publisher() plan.Publisher { return in }

func (in *instance) write(part plan.Part, act func(s *stateDir)) error {
	in.writing.Lock()
	defer in.writing.Unlock()
	shared := part == plan.PartCDI || part == plan.PartOperatorRoot
	switch {
	case shared && in.follows != nil:
		in.Errorf("a follower has written %s", part)
	case in.failing == "module", in.failing == "state" && in.version != "":
		in.Errorf("%s was written though the host could not be read", part)
	case in.failing == string(part):
		return errors.New(string(part) + " failed")
	}
	act(in.state())
	in.writes++
	in.changes++
	return nil
}

func (in *instance) InstallHook() error {
	return in.write(plan.PartHook, func(s *stateDir) { s.hook = publish.HookUnlinked })
}
func (in *instance) LinkHook() error {
	return in.write(plan.PartHook, func(s *stateDir) { s.hook = publish.HookReady })
}
func (in *instance) AllowHook() error {
	return in.write(plan.PartHook, func(s *stateDir) { s.noexec = false })
}
func (in *instance) UpdateRelay(publish.Relay) error {
	return errors.New("the model has no daemons' sockets")
}

func (in *instance) MakeNode(node discover.Node) error {
	return in.write(plan.PartNodes, func(s *stateDir) { in.nodes[node.Path], s.nodes[node.Path] = node, true })
}

func (in *instance) RemoveNode(path string) error {
	return in.write(plan.PartNodes, func(s *stateDir) {
		delete(in.nodes, path)
		delete(s.nodes, path)
	})
}

func (in *instance) Build(record publish.Generation) error {
	return in.write(plan.PartFiles, func(s *stateDir) {
		in.built++
		record.Dir, record.Revision = fmt.Sprint(in.dir, "/generations/", in.built), publish.Revision
		s.generations = append(s.generations, &generation{record: record, files: in.hostFiles()})
	})
}

func (in *instance) Release(dir string) error {
	if offered := in.loop.Outcome().Generation; offered != nil && offered.Dir == dir {
		in.Error("what is offered is released")
	}
	return in.write(plan.PartRelease, func(s *stateDir) {
		s.generations = slices.DeleteFunc(s.generations, func(g *generation) bool { return g.record.Dir == dir })
	})
}

func (in *instance) Expose(g *publish.Generation) error {
	return in.write(plan.PartOperatorRoot, func(*stateDir) {
		if in.exposed = nil; g != nil {
			in.exposed = in.generation(g.Dir)
		}
	})
}

func (in *instance) WriteSpec(kind string, content []byte) error {
	part := plan.PartCDI
	if kind == cdi.KindAllotted {
		part = plan.PartAllottedSpec
	}
	return in.write(part, func(*stateDir) {
		in.rewrites++
		if delete(in.specs, kind); content != nil {
			in.specs[kind] = specdir.File{Kind: kind, Content: content}
		}
	})
}

func (in *instance) hasState() bool { return in.dir != "/bad" && in.failing != "state" }

func (in *instance) Load() *nvml.Answer {
	if !in.hasState() {
		return nil
	}
	return in.state().answer
}

func (in *instance) Save(answer *nvml.Answer) {
	if in.hasState() {
		in.state().answer = answer
		in.writes++
		in.changes++
	}
}

// ask indexes the GPUs in reverse, and names MIG devices by their instance.
func (in *instance) ask(ctx context.Context, kernel *discover.Module, options discover.NVMLOptions) (*discover.Module, error) {
	switch {
	case in.asking():
		in.Error("a second query began beside the first")
	case in.withheld != nil:
		in.Error("NVML was asked though it is withheld")
	case time.Since(in.stirred) < 2*time.Second && len(in.blocked) == 0 && !in.loop.NVML.Vets:
		in.Error("NVML was asked before the host was quiet")
	}
	q := &query{ctx: ctx, end: time.Now().Add(queryTime), ended: make(chan struct{})}
	if in.nvml == "hang" {
		q.end = time.Now().Add(options.Timeout)
	}
	in.query, in.queries = q, append(in.queries, options.Timeout)
	select {
	case <-q.ended:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	errs := map[string]error{"hang": context.DeadlineExceeded, "crash": errors.New("crashed"), "none": probe.ErrNoGPU}
	if err := errs[in.nvml]; err != nil {
		return nil, err
	}
	module := *kernel
	module.CUDAVersion, module.GPUs = "12.4", slices.Clone(module.GPUs)
	for i := range module.GPUs {
		gpu := &module.GPUs[i]
		gpu.Index, gpu.MIG = len(module.GPUs)-1-i, slices.Clone(gpu.MIG)
		if gpu.Arch, gpu.Cleared = "8.0", in.nvml == "advises"; in.nvml == "busy" {
			gpu.Arch = ""
		}
		if in.nvml == "relapse" {
			in.log = append(in.log, xid.Event{Kind: xid.Fatal, Place: xid.Place{BusID: "bus0", GPUInstance: xid.WholeGPU}, Code: 119})
		}
		for j := range gpu.MIG {
			gpu.MIG[j].Index, gpu.MIG[j].UUID = j, fmt.Sprint("MIG-", gpu.MIG[j].GPUInstance)
			gpu.MIG[j].Profile = "1g.5gb"
		}
	}
	if in.nvml == "fault" {
		module.GPUs[0].Fault = "lost"
	}
	return &module, nil
}
