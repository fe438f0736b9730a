package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/linux/watch"
	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/reconcile/health"
	"nri-nvidia-driver/internal/reconcile/modprobe"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/pkg/discover"
)

// daemonProcfsTimeout is short, as a daemon has others to serve and will see the read end.
const daemonProcfsTimeout = 300 * time.Millisecond

// Role is who runs the loop.
type Role int

const (
	// Daemon follows the host, and takes part in the election of the writer.
	Daemon Role = iota
	// Command publishes once. A person has asked for that, so it writes whoever is elected.
	Command
	// DryRun only looks.
	DryRun
)

// Node is the real host.
type Node struct {
	Driver *discover.Host
	Dir    state.Dir
	// OnJoin is called each time that a daemon has locked the state directory.
	OnJoin func()
	// Reports is set while this daemon is the one to write its Node. With CannotReport it tries on, and lets another take over.
	Reports, CannotReport atomic.Bool

	role                        Role
	writer, allocator, reporter state.Election
	// wouldReport is set for a daemon that may write its Node, and stoodDown is CannotReport as it was last seen.
	wouldReport, stoodDown bool
	kernel                 health.HostKernel
	// runtimesView is the state directory as the runtime sees it. A pod's mounts have flags of their own.
	runtimesView state.Dir
	hookNoexec   bool
	// published watches what we wrote, as Driver watches what it read.
	published *watch.Set
	// publisher has its State from Begin to End, unless there is none yet or stateErr is set.
	publisher publish.Publisher
	stateErr  error
}

// Open returns the loop for the host that a config names. The caller closes the node.
func Open(cfg *config.Config, role Role, log logrus.FieldLogger) (_ *Loop, _ *Node, err error) {
	n := &Node{role: role, publisher: publish.Publisher{Hook: publish.StableHook, Log: log}}
	if role != DryRun {
		if n.publisher.Hook, err = publish.FindHook(); err != nil {
			return nil, nil, err
		}
	}
	root, err := rootfs.OpenHost(cfg.Discover.HostRoot)
	if err != nil {
		return nil, nil, err
	}
	n.Dir, n.publisher.Specs = state.Dir{Host: root, Path: cfg.StateDir}, specdir.Dir{Host: root, Path: cfg.CDIDir}
	n.writer, n.allocator = state.Election{Host: root, Office: state.Writer}, state.Election{Host: root, Office: state.Allocator}
	n.reporter, n.wouldReport = state.Election{Host: root, Office: state.Reporter}, cfg.NodeStatus && role == Daemon
	n.kernel.Host = root
	n.published, n.runtimesView = watch.New(root), n.Dir
	options := cfg.Discover
	options.NVMLLock = n.Dir.LockNVML
	if role == Daemon {
		options.ProcfsTimeout = daemonProcfsTimeout
	}
	if n.Driver, err = discover.Open(options); err != nil {
		root.Close()
		return nil, nil, err
	}
	if inits, err := rootfs.Open(path.Join(options.HostRoot, "proc/1/root")); err == nil {
		n.runtimesView.Host = inits
	}
	owner := &nvml.Owner{Query: n.Driver.AskNVML, Timeout: options.NVMLTimeout, Ended: make(chan struct{}, 1)}
	owner.Vets, owner.Describes = cfg.DevicePlugin && role == Daemon, n.wouldReport
	watcher := &health.Watcher{Kernel: &n.kernel, NVML: owner, Saved: state.Record[health.Record]{Dir: n.Dir, Name: state.HealthFile, ReadOnly: role != Daemon}}
	if role != DryRun {
		owner.Saved = state.Record[nvml.Answer]{Dir: n.Dir, Name: state.AnswerFile}
	}
	modules := &modprobe.Loader{
		Withheld: modprobe.Withheld(cfg.LoadModules), Run: modprobe.Host{Root: root, Driver: n.Driver}.Run, Wake: make(chan struct{}, 1),
		Saved: state.Record[modprobe.History]{Dir: n.Dir, Name: state.ModulesFile, ReadOnly: role == DryRun},
	}
	settings := plan.Settings{StateDir: cfg.StateDir, Hook: n.Dir.Join(n.publisher.Hook.Name), ReleaseAfter: cfg.ReleaseAfter, DryRun: role == DryRun}
	if role == Daemon {
		settings.DevicePlugin, settings.AllottedLimits = cfg.DevicePlugin, allottedLimits(cfg, root)
	}
	return &Loop{Host: n, NVML: owner, Health: watcher, Modules: modules, Settings: settings, Log: log}, n, nil
}

// allottedLimits counts those of the pods that outlast us, as the settings may have changed since.
func allottedLimits(cfg *config.Config, host *rootfs.Root) (limits []uint64) {
	if cfg.DevicePlugin {
		limits = []uint64{0}
		for _, rule := range cfg.Offer.ReplicaMemory {
			limits = append(limits, uint64(rule.Value))
		}
	}
	// The device plugin reports a checkpoint that cannot be read.
	holdings, _ := kubelet.Kubelet{Host: host}.Holdings()
	for _, held := range holdings {
		if held.Ours && !slices.Contains(limits, held.Limit) {
			limits = append(limits, held.Limit)
		}
	}
	return limits
}

// StopAllotting lets another daemon become the device plugin, once the loop has ended.
func (n *Node) StopAllotting() { n.allocator.Stand(nil, false) }

// Close releases the host. What is published stays.
func (n *Node) Close() {
	if n.runtimesView != n.Dir {
		n.runtimesView.Host.Close()
	}
	n.writer.Close()
	n.allocator.Close()
	n.reporter.Close()
	n.kernel.Close()
	n.Driver.Close()
	n.Dir.Host.Close()
}

func (n *Node) Begin() (seen plan.Driver) {
	n.publisher.State, n.stateErr = n.openState()
	dirs := state.Mounted(n.Dir.Host)
	seen.Writer, seen.PeerAllots = n.role != Daemon || n.writer.IsOpen(dirs), !n.allocator.IsOpen(dirs)
	if n.wouldReport {
		n.stoodDown = n.CannotReport.Load()
		n.Reports.Store(n.reporter.IsOpen(dirs))
		n.reporter.Stand(n.publisher.State, !n.stoodDown)
	}
	if seen.Module, seen.ModuleErr = n.Driver.Module(); seen.Module != nil {
		seen.Install, seen.InstallErr = n.Driver.Install(seen.Module.Version)
		seen.NVMLWithheld, seen.LogErr = n.Driver.NVMLWithheld(), n.kernel.Open()
	}
	if why := n.Driver.Unserved(seen.Module, seen.Install); why != nil {
		return plan.Driver{Idle: true, ModuleErr: why, Writer: seen.Writer, PeerAllots: seen.PeerAllots}
	}
	if !seen.Module.Has(discover.ModuleUVM) || !seen.Module.Has(discover.ModuleModeset) {
		seen.Modprobe = n.Driver.Modprobe(seen.Install)
	}
	return seen
}

// openState mounts and locks the state directory, on a host that calls for one.
func (n *Node) openState() (*state.State, error) {
	if n.role == DryRun {
		// The files and the GPUs can be checked without it.
		s, _ := n.Dir.Inspect()
		return s, nil
	}
	if n.role == Command || n.publisher.State == nil {
		if _, err := n.Driver.Module(); err != nil && (n.role == Command || !errors.Is(err, discover.ErrNoModule)) {
			return nil, err
		}
	}
	if n.role == Command {
		return n.Dir.Open()
	}
	if err := n.Dir.CheckPropagation(); err != nil {
		return nil, err
	}
	s, err := n.Dir.Open()
	if err != nil {
		return nil, err
	}
	if err := n.writer.Join(s); err != nil {
		s.Close()
		return nil, err
	}
	n.OnJoin()
	return s, nil
}

func (n *Node) Stand(servesDriver, allots bool) {
	n.writer.Stand(n.publisher.State, servesDriver && n.role == Daemon)
	n.allocator.Stand(n.publisher.State, allots)
}

func (n *Node) Fabric(module *discover.Module) error { return n.Driver.Fabric(module) }

func (n *Node) Publisher() plan.Publisher { return n.publisher }

func (n *Node) End() {
	if n.publisher.State != nil {
		n.publisher.Close()
	}
}

func (n *Node) Changed() bool {
	return n.Driver.Changed() || n.published.Changed() || n.writer.HolderLeft() || n.allocator.HolderLeft() || n.reporter.HolderLeft() ||
		n.stoodDown != n.CannotReport.Load() || publish.HookIsNoexec(n.runtimesView) != n.hookNoexec
}

func (n *Node) Published(driver plan.Driver) (seen plan.Published) {
	n.published.Reset()
	for _, name := range []string{".", state.HookDir, n.publisher.Hook.Name, state.GenerationsDir, state.AnswerFile} {
		n.published.Path(n.Dir.Join(name))
	}
	n.published.Path(layout.OperatorRoot)
	n.published.Path(publish.OperatorTree)
	for _, daemon := range relay.Exposed {
		n.published.Path(relay.ExposedDir(daemon))
	}
	n.hookNoexec = publish.HookIsNoexec(n.runtimesView)

	ours, err := n.publisher.Specs.Ours(n.published.Path)
	if driver.Module != nil {
		foreign, foreignErr := n.publisher.Specs.Foreign(n.published.Path)
		seen.Specs, seen.ForeignErr = foreign, cannotRead("other programs' CDI specs", foreignErr)
		n.readNodes(&seen, driver.Module)
	}
	seen.Specs = append(seen.Specs, ours...)
	if err == nil && n.publisher.State != nil {
		err = n.readState(&seen, driver)
	}
	seen.StateErr = cmp.Or(n.stateErr, cannotRead("what is published", err))
	return seen
}

func cannotRead(what string, err error) error {
	if err == nil {
		return nil
	}
	return problem.Wrap(fmt.Errorf("cannot read %s: %w", what, err), rootfs.TransientFix)
}

func (n *Node) readNodes(seen *plan.Published, module *discover.Module) {
	n.published.Path("/dev/char")
	for _, node := range module.Nodes() {
		n.published.DeviceNode(node.Path)
		if publish.MissingPath(n.Dir.Host, node) != "" {
			seen.MissingNodes = append(seen.MissingNodes, node)
		}
	}
}

// readState has an error only where it could not look.
func (n *Node) readState(seen *plan.Published, driver plan.Driver) (err error) {
	seen.OurNodes, seen.HookNoexec = n.publisher.Nodes(), n.hookNoexec
	if seen.Hook, err = n.publisher.InspectHook(); err != nil {
		return err
	}
	if seen.OperatorRoot, err = publish.InspectOperatorRoot(n.Dir.Host); err != nil {
		return err
	}
	dirs, err := n.publisher.Generations()
	for _, dir := range dirs {
		g, err := n.readGeneration(dir, driver, seen.OperatorRoot)
		if rootfs.IsTransient(err) {
			return err
		}
		seen.Generations = append(seen.Generations, g)
	}
	return err
}

func (n *Node) readGeneration(dir string, driver plan.Driver, root publish.OperatorRoot) (g plan.Generation, err error) {
	g.Dir = dir
	if g.Record, err = n.publisher.Read(dir); err != nil || driver.Module == nil || !g.Record.Fits(driver.Module) {
		return g, err
	}
	for name := range g.Record.Binds {
		n.published.Path(dir + "/" + name)
	}
	if err := g.Record.Check(n.Dir.Host, dir); err != nil {
		return g, err
	}
	g.Usable, g.Outdated = true, n.publisher.Outdated(g.Record)
	if driver.Install != nil {
		g.Superseded, g.FilesErr = n.publisher.Supersedes(driver.Install, g.Record)
	} else {
		g.HostHasIt = g.Record.HostHasNVML(n.Dir.Host)
	}
	if root.Tree == g.Record.TreeID {
		err = g.Record.Check(n.Dir.Host, layout.OperatorRoot)
		g.Exposed = err == nil
	}
	g.Shares = n.Driver.Shares(g.Record.Install.Root)
	g.StaleRelays = n.publisher.StaleRelays(g.Shares, g.Exposed && !root.Taken)
	return g, err
}
