package daemon

import (
	"context"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/cri"
	"nri-nvidia-driver/internal/heal"
	"nri-nvidia-driver/internal/inside"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/plugin"
	"nri-nvidia-driver/internal/publish"
)

// runtimeParts makes the parts that deal with the runtime and the Kubernetes API. Neither is contacted yet.
func (r *reconciler) runtimeParts(
	ctx context.Context, cfg *config.Config, m *monitor.Monitor, reporter *monitor.Reporter,
) (*heal.Healer, *plugin.Connector) {
	host := r.observer.Root
	runtime := cri.Runtime{Host: host, Socket: cfg.CRISocket}
	memory := publish.Memory{Host: host, StateDir: cfg.StateDir}
	node := heal.Node{
		Policy: cfg.Policy, Snapshot: r.snapshot, Processes: inside.Host{Root: host}, Runtime: runtime, Memory: memory,
		Monitor: m, Log: r.log,
	}
	if cfg.KubernetesAPI {
		node.API = kube.New(ctx, cfg.Kubeconfig, reporter.ReportAPI)
	}
	healer := heal.New(heal.Settings{Restart: cfg.RestartMissed, MaxAge: cfg.RestartMaxAge}, node)
	return healer, &plugin.Connector{
		Plugin: plugin.New(healer), Socket: plugin.Socket{Host: host, Path: cfg.NRISocket},
		Runtime: runtime, Memory: memory, Monitor: m, Reporter: reporter, Log: r.log, KeepConnected: cfg.NRIKeepConnected,
	}
}
