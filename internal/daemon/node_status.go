package daemon

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/nodestatus"
	"nri-nvidia-driver/internal/reconcile"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
)

// nodeStatus turns outcomes into what the Node is to show.
type nodeStatus struct {
	cfg     *config.Config
	node    *reconcile.Node
	monitor *status.Monitor
	// outcome is stored before the monitor hears of it.
	outcome atomic.Pointer[plan.Outcome]
}

func (n *nodeStatus) run(ctx context.Context, api *kube.Client) {
	reporter := &nodestatus.Reporter{
		API: api, Node: n.name, By: n.cfg.Installation, Taint: n.cfg.StartupTaint, Wanted: n.wanted, Changed: n.monitor.Changed,
		Pod: ownPod(),
		Report: func(err error) {
			n.node.CannotReport.Store(err != nil)
			n.monitor.SetNodeStatus(err)
		},
		HasSuccessor: func() bool {
			return slices.ContainsFunc(n.monitor.Peers(), func(peer *status.Report) bool { return peer.NodeStatus != nil && peer.NodeStatus.Cause == "" })
		},
	}
	reporter.Run(ctx)
}

// name is in lower case, as the kubelet makes the host's.
func (n *nodeStatus) name() string { return strings.ToLower(n.cfg.OfferHere().NodeName) }

func (n *nodeStatus) wanted() nodestatus.Wanted {
	report, outcome := n.monitor.Report(), n.outcome.Load()
	wanted := nodestatus.Wanted{Elected: n.node.Reports.Load(), Readiness: report.Readiness}
	if outcome == nil || outcome.Idle != nil || wanted.Reason == "" {
		return wanted
	}
	if wanted.Labels = new(nodestatus.Labels); !n.cfg.NodeLabels {
		return wanted
	}
	var module *discover.Module
	if outcome.Catalog != nil && !outcome.NVML.Awaited {
		module = outcome.Module
	}
	settings := new(n.cfg.OfferHere())
	if report.DevicePlugin == nil || report.DevicePlugin.Yields {
		settings = nil
	}
	wanted.Labels = nodestatus.Describe(module, settings)
	return wanted
}
