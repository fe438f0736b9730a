package daemon

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/holders"
	"nri-nvidia-driver/internal/kube/nodestatus"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

// cluster tells the Kubernetes API of the node's GPUs, apart from all that a container waits for.
type cluster struct {
	cfg     *config.Config
	api     *kube.Client
	holders *holders.Finder
	monitor *status.Monitor

	outcome atomic.Pointer[plan.Outcome]
	elected atomic.Bool
	// outcomes is signalled for each. It needs a buffer.
	outcomes chan struct{}
}

func (c *cluster) follow(outcome *plan.Outcome, elected bool) {
	c.outcome.Store(outcome)
	c.elected.Store(elected)
	select {
	case c.outcomes <- struct{}{}:
	default:
	}
}

func (c *cluster) report(ctx context.Context) {
	reporter := &nodestatus.Reporter{
		API: c.api, Node: c.nodeName, By: c.cfg.Installation, Taint: c.cfg.StartupTaint, Wanted: c.wanted, Changed: c.monitor.Changed,
		Pod:    kube.Pod{Namespace: os.Getenv("POD_NAMESPACE"), Name: os.Getenv("POD_NAME"), UID: os.Getenv("POD_UID")},
		Report: c.monitor.SetNodeStatus,
		HasSuccessor: func() bool {
			return slices.ContainsFunc(c.monitor.Peers(), func(peer *status.Report) bool { return peer.NodeStatus != nil })
		},
	}
	reporter.Run(ctx)
}

// nodeName is the kubelet's own default.
func (c *cluster) nodeName() string { return strings.ToLower(c.cfg.OfferHere().NodeName) }

func (c *cluster) wanted() nodestatus.Wanted {
	// In this order, as an outcome is stored before the monitor hears of it.
	report, outcome := c.monitor.Report(), c.outcome.Load()
	wanted := nodestatus.Wanted{Elected: c.elected.Load(), Readiness: report.Readiness}
	if outcome == nil || outcome.Idle != nil || wanted.Reason == "" {
		return wanted
	}
	if wanted.Labels = new(nodestatus.Labels); !c.cfg.NodeLabels {
		return wanted
	}
	var module *discover.Module
	if outcome.Catalog != nil && !outcome.NVML.Awaited {
		module = outcome.Module
	}
	settings := new(c.cfg.OfferHere())
	if report.DevicePlugin == nil || report.DevicePlugin.Yields {
		settings = nil
	}
	wanted.Labels = nodestatus.Describe(module, settings)
	return wanted
}

// announceFaults writes an Event when a device fails or comes back.
func (c *cluster) announceFaults(ctx context.Context) {
	known := map[inject.Place]bool{}
	for {
		select {
		case <-c.outcomes:
		case <-ctx.Done():
			return
		}
		// Of several daemons, the one that writes the Node does.
		if module := c.outcome.Load().Module; module != nil && (c.elected.Load() || !c.cfg.NodeStatus) {
			for _, gpu := range module.GPUs {
				c.announce(ctx, known, module, inject.Place{BusID: gpu.BusID}, gpu.Err())
				for _, mig := range gpu.MIG {
					c.announce(ctx, known, module, inject.MIGPlace(gpu.BusID, mig.GPUInstance, mig.ComputeInstance), gpu.MIGErr(&mig))
				}
			}
		}
	}
}

func (c *cluster) announce(ctx context.Context, known map[inject.Place]bool, module *discover.Module, place inject.Place, fault error) {
	if known[place] == (fault != nil) {
		return
	}
	if known[place] = fault != nil; fault == nil {
		c.api.Record(kube.Event{Node: c.nodeName(), Normal: true, Reason: "GPURecovered", Topic: place.String(), Message: fmt.Sprint(place, " is served again")})
		return
	}
	c.api.Record(kube.Event{Node: c.nodeName(), Reason: "GPUFailed", Topic: place.String(), Message: fault.Error()})
	found, _ := c.holders.Find(ctx, module)
	for _, h := range found {
		if slices.ContainsFunc(h.Places, func(held inject.Place) bool {
			return held == place || (place.Instance == "" && held.BusID == place.BusID)
		}) {
			pod := kube.Pod{Namespace: h.Namespace, Name: h.Pod, UID: h.PodUID}
			c.api.Record(kube.Event{Pod: pod, Container: h.Container, Reason: "GPUFailed", Topic: place.String(), Message: "A GPU of this container has failed: " + fault.Error()})
		}
	}
}
