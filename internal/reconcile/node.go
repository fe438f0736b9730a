package reconcile

import (
	"errors"
	"path"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/linux/watch"
	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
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
	Specs  specdir.Dir
	// OnJoin is called each time that a daemon has locked the state directory.
	OnJoin func()

	role     Role
	log      logrus.FieldLogger
	hook     publish.Hook
	election state.Election
	// runtimesView is the state directory as the runtime sees it. A pod's mounts have flags of their own.
	runtimesView state.Dir
	hookNoexec   bool
	// published watches what we wrote, as Driver watches what it read.
	published *watch.Set
	// state is open from Begin to End, unless there is none yet or stateErr is set.
	state    *state.State
	stateErr error
}

// Open returns the loop for the host that a config names. The caller closes the node.
func Open(cfg *config.Config, role Role, log logrus.FieldLogger) (_ *Loop, _ *Node, err error) {
	n := &Node{role: role, log: log, hook: publish.StableHook}
	if role != DryRun {
		if n.hook, err = publish.FindHook(); err != nil {
			return nil, nil, err
		}
	}
	root, err := rootfs.OpenHost(cfg.Discover.HostRoot)
	if err != nil {
		return nil, nil, err
	}
	n.Dir, n.Specs = state.Dir{Host: root, Path: cfg.StateDir}, specdir.Dir{Host: root, Path: cfg.CDIDir}
	n.election.Host, n.published, n.runtimesView = root, watch.New(root), n.Dir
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
	if role != DryRun {
		owner.Saved = state.Record[nvml.Answer]{Dir: n.Dir, Name: state.AnswerFile}
	}
	settings := plan.Settings{StateDir: cfg.StateDir, Hook: n.Dir.Join(n.hook.Name), ReleaseAfter: cfg.ReleaseAfter, DryRun: role == DryRun}
	return &Loop{Host: n, NVML: owner, Settings: settings, Log: log}, n, nil
}

// Close releases the host. What is published stays.
func (n *Node) Close() {
	if n.runtimesView != n.Dir {
		n.runtimesView.Host.Close()
	}
	n.election.Close()
	n.Driver.Close()
	n.Dir.Host.Close()
}

func (n *Node) Begin() (seen plan.Driver) {
	n.state, n.stateErr = n.openState()
	seen.Writer = n.role != Daemon || n.election.MayWrite()
	if seen.Module, seen.ModuleErr = n.Driver.Module(); seen.Module != nil {
		seen.Install, seen.InstallErr = n.Driver.Install(seen.Module.Version)
		seen.NVMLWithheld = n.Driver.NVMLWithheld()
	} else {
		seen.NoHardware = !n.Driver.HasHardware()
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
	if !n.election.Joined() {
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
	if err := n.election.Join(s); err != nil {
		s.Close()
		return nil, err
	}
	n.OnJoin()
	return s, nil
}

func (n *Node) Stand(servesDriver bool) { n.election.Stand(n.state, servesDriver && n.role == Daemon) }

func (n *Node) Publisher() plan.Publisher { return n.publisher() }

func (n *Node) publisher() publish.Publisher {
	return publish.Publisher{State: n.state, Specs: n.Specs, Hook: n.hook, Log: n.log}
}

func (n *Node) End() {
	if n.state != nil {
		n.state.Close()
	}
}

func (n *Node) Changed() bool {
	return n.Driver.Changed() || n.published.Changed() || n.election.WriterLeft() || publish.HookIsNoexec(n.runtimesView) != n.hookNoexec
}
