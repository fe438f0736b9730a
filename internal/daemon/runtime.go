package daemon

import (
	"context"
	"errors"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/nri"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
)

// runtimeParts makes the parts that deal with the runtime and the Kubernetes API. Neither is contacted yet.
func (r *reconciler) runtimeParts(
	ctx context.Context, cfg *config.Config, m *monitor.Monitor, reporter *monitor.Reporter,
) (*missed.Healer, *nri.Connector) {
	host := r.observer.Root
	runtime := cri.Runtime{Host: host, Socket: cfg.CRISocket}
	memory := publish.Memory{Host: host, StateDir: cfg.StateDir}
	node := missed.Node{
		Policy: cfg.Policy, Snapshot: r.snapshot, Processes: presence.Host{Root: host}, Runtime: runtime, Memory: memory,
		Monitor: m, Log: r.log,
	}
	connector := &nri.Connector{
		Socket: nri.Socket{Host: host, Path: cfg.NRISocket}, Runtime: runtime, Memory: memory,
		Monitor: m, Reporter: reporter, Log: r.log, KeepConnected: cfg.NRIKeepConnected,
		NoHardware: func() bool { return r.current.Load().NoHardware },
		CanWait: func() bool {
			if errors.Is(r.current.Load().Err, discover.ErrNoModule) {
				return true
			}
			peer, _ := status.Ask(host, cfg.StateDir)
			return peer != nil && peer.Link.Connected
		},
	}
	if cfg.KubernetesAPI {
		api := kube.New(ctx, cfg.Kubeconfig, reporter.ReportAPI)
		node.API, connector.API = api, api
	}
	healer := missed.New(missed.Settings{Restart: cfg.RestartMissed, MaxAge: cfg.RestartMaxAge, StateDir: cfg.StateDir}, node)
	connector.Plugin = nri.New(healer)
	connector.Plugin.PeerServes = func() bool { return r.current.Load().PeerServes }
	return healer, connector
}
