// Package daemon wires the long-running process together: the reconcile loop makes snapshots,
// package nri serves containers from them and tells package missed, package deviceplugin offers
// their GPUs to the kubelet, and package status shows it all.
package daemon

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	nriapi "github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/kube/deviceplugin"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/nri"
	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/reconcile"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

// startTimeout is how long a start waits for a driver that has only just been written.
const startTimeout = 250 * time.Millisecond

// Process is what the program brings besides its settings.
type Process struct {
	Version string
	// Launcher is nil unless the runtime started us.
	Launcher *nri.Launcher
	// Log never blocks, and DroppedLines counts what it has lost instead.
	Log          logrus.FieldLogger
	DroppedLines func() uint64
	// OnReady is called once containers reach us, or have no need to.
	OnReady func()
}

// Run serves containers until ctx ends. What is published then stays, for the
// containers that use it and for the next daemon.
func Run(ctx context.Context, cfg *config.Config, process Process) error {
	log := process.Log
	loop, node, err := reconcile.Open(cfg, reconcile.Daemon, log)
	if err != nil {
		return err
	}
	defer node.Close()
	monitor := status.NewMonitor(process.Version, log, process.DroppedLines)
	monitor.Peers = func() []*status.Report { return monitor.AskPeers(node.Dir.Host) }
	log.WithField("version", process.Version).Info("starting")

	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	settings := &liveSettings{started: cfg, monitor: monitor, log: log}
	var api *kube.Client
	if cfg.KubernetesAPI {
		api = kube.New(ctx, cfg.Kubeconfig, monitor.SetAPI)
	}
	healer, connector := newNRIFront(settings, process, loop, node.Dir, monitor, api)
	gpus := newInventory(cfg, loop, node.Dir, connector.Plugin, monitor)
	monitor.Inventory = func() status.Inventory { return gpus.take(ctx) }
	if cfg.Listen != "" {
		server, err := monitor.Serve(cfg.Listen)
		if err != nil {
			return err
		}
		defer server.Close()
	}
	serving.Go(func() { settings.follow(ctx) })
	onNode := &nodeStatus{cfg: cfg, node: node, monitor: monitor}
	faults := &faultEvents{
		record: api.Record, nodeName: onNode.name, holders: gpus.holders, modules: make(chan *discover.Module, 1),
		connected: func() bool { return monitor.Report().Link.Connected },
	}
	if api != nil {
		serving.Go(func() { faults.run(ctx) })
	}
	if cfg.NodeStatus {
		monitor.SetNodeStatus(nil)
		serving.Go(func() { onNode.run(ctx, api) })
		serving.Go(func() { deleteFailedPods(ctx, api, onNode.name(), log) })
	}
	calls := hookCalls{
		outcome: loop.Outcome, limiter: nvml.Limiter{Host: node.Dir.Host, Lock: node.Dir.LockNVML, Timeout: cfg.Discover.NVMLTimeout},
		find: cri.Runtime{Host: node.Dir.Host, Path: cfg.CRISocket}.Find, events: connector.Events, log: log,
	}
	forDoctor := &state.Listener{Dir: node.Dir, Name: state.StatusDir, Answer: monitor.Tell}
	defer forDoctor.Close()
	forHook := &state.Listener{Dir: node.Dir, Name: hookcall.Dir, Answer: func(conn net.Conn) { calls.answer(ctx, conn) }}
	defer forHook.Close()
	forStatus := &state.Listener{Dir: node.Dir, Name: state.InventoryDir, Answer: func(conn net.Conn) { gpus.tell(ctx, conn) }}
	defer forStatus.Close()
	listeners := []*state.Listener{forDoctor, forHook, forStatus}
	var allocator *deviceplugin.Plugin
	if cfg.DevicePlugin {
		allocator = deviceplugin.New(deviceplugin.Config{
			Settings: cfg.OfferHere, Kubelet: kubelet.Kubelet{Host: node.Dir.Host, Root: cfg.KubeletDir}, Dir: kubelet.PluginDir,
			Runtime: cri.Runtime{Host: node.Dir.Host, Path: cfg.CRISocket}, CDIDir: cfg.CDIDir, LoadModules: loop.Modules.Demand, Monitor: monitor, Log: log,
		})
		forPredecessor := &state.Listener{Dir: node.Dir, Name: state.HandoverDir, Answer: allocator.TakeOver}
		listeners = append(listeners, forPredecessor)
		serving.Go(func() { allocator.Run(ctx) })
		defer func() {
			cancel()
			serving.Wait()
			forPredecessor.Close()
			node.StopAllotting()
			allocator.HandOver(state.DialAll(node.Dir.Host, state.HandoverDir))
		}()
	}
	node.OnJoin = func() {
		for _, listener := range listeners {
			if err := listener.Keep(); err != nil {
				log.WithError(err).Debug("doctor, the hook or another daemon cannot ask us")
			}
		}
	}
	// Registering takes about as long as the round that serves a new generation, so the two overlap.
	mayRegister, allowRegistering := context.WithCancel(ctx)
	hasSnapshot, markSnapshot := context.WithCancel(ctx)
	connector.FirstSnapshot = hasSnapshot.Done()
	serving.Go(func() { healer.Run(ctx) })
	serving.Go(func() { connector.ExplainUngranted(ctx) })
	serving.Go(func() {
		defer cancel()
		if process.Launcher != nil {
			connector.ServeLaunched(ctx, process.Launcher)
		} else {
			<-mayRegister.Done()
			connector.Serve(ctx)
		}
	})

	display, start := &display{monitor: monitor, log: log}, time.Now()
	err = loop.Run(ctx, func() { monitor.Beat(status.Watcher) }, allowRegistering, func(outcome *plan.Outcome) {
		onNode.outcome.Store(outcome)
		display.show(outcome)
		// Of several daemons, the one that writes the Node does.
		if node.Reports.Load() || !cfg.NodeStatus {
			faults.follow(outcome.Module)
		}
		if gpus.sampler != nil {
			gpus.sampler.Follow(outcome.Module, outcome.NVMLLibrary, outcome.NVML)
		}
		if cfg.StartupTaint != "" && outcome.Idle == nil {
			// No pod can ask for them while the node is tainted.
			loop.Modules.Demand([]discover.ModuleName{discover.ModuleMain, discover.ModuleUVM})
		}
		healer.Review()
		if allocator != nil {
			allocator.Follow(outcome)
		}
		if !errors.Is(outcome.Err, plan.ErrNotYet) || time.Since(start) > startTimeout {
			allowRegistering()
			markSnapshot()
		}
	})
	if err == nil {
		serving.Wait()
		log.Info("stopped")
	}
	return err
}

// newNRIFront makes the parts that deal with the runtime and the Kubernetes API. Neither is contacted yet. api may be nil.
func newNRIFront(
	settings *liveSettings, process Process, loop *reconcile.Loop, dir state.Dir, monitor *status.Monitor, api *kube.Client,
) (*missed.Healer, *nri.Connector) {
	cfg := settings.started
	runtime := cri.Runtime{Host: dir.Host, Path: cfg.CRISocket}
	snapshot := func() inject.Snapshot { return loop.Outcome().Snapshot() }
	healer := missed.NewHealer(missed.Config{
		Restart: cfg.RestartMissed, MaxAge: cfg.RestartMaxAge, StateDir: cfg.StateDir, Policy: settings.policy, Snapshot: snapshot,
		LoadModules: loop.Modules.Demand,
		Processes:   presence.Host{Root: dir.Host}, Runtime: runtime, ClaimRestart: dir.ClaimRestart, Monitor: monitor, Log: process.Log,
	})
	connector := &nri.Connector{
		Plugin: nri.New(nri.Config{
			Policy: settings.policy, Snapshot: snapshot, PeerServes: func() bool { return loop.Outcome().PeerServes },
			LoadModules: loop.Modules.Demand, Healer: healer, Runtime: runtime, Kubelet: kubelet.Kubelet{Host: dir.Host, Root: cfg.KubeletDir},
			Monitor: monitor, Log: process.Log,
		}),
		Socket:        hostsocket.Socket{Host: dir.Host, Path: cfg.NRISocket},
		Saved:         state.Record[nri.SyncBackoff]{Dir: dir, Name: state.BackoffFile},
		KeepConnected: cfg.NRIKeepConnected,
		// Whoever names a socket counts on it.
		Optional: cfg.DevicePlugin && cfg.NRISocket == nriapi.DefaultSocketPath,
		OnReady:  process.OnReady,
		Idle:     func() error { return loop.Outcome().Idle },
		CanWait: func() bool {
			if errors.Is(loop.Outcome().Err, discover.ErrNoModule) {
				return true
			}
			peer, _ := status.Ask(dir)
			return peer != nil && peer.Link.Connected
		},
	}
	if api != nil {
		healer.Events, healer.CheckRestart = api, api.CheckRestart
		connector.Events, connector.IsStopping, connector.ReadRequests = api, api.IsStopping, api.ReadRequests
	}
	return healer, connector
}
