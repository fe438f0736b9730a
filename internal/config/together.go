package config

// Settings that depend on each other, or on the host.

import (
	"errors"
	"os"
	"slices"

	"nri-nvidia-driver/internal/kube/deviceplugin/offer"
	"nri-nvidia-driver/pkg/discover"
)

// imply sets the switches that follow others, unless they are given.
func (c *Config) imply() {
	follow := func(flag string, target *bool, value bool) {
		if !c.Flags.Changed(flag) {
			*target = value
		}
	}
	follow("kubernetes-api", &c.KubernetesAPI, c.Kubeconfig != "")
	follow("node-status", &c.NodeStatus, c.KubernetesAPI)
	follow("node-labels", &c.NodeLabels, c.NodeStatus && c.DevicePlugin)
}

func (c *Config) checkTogether() error {
	const getAPI = "set --kubernetes-api in a pod, or --kubeconfig elsewhere"
	switch {
	case len(c.Offer.ReplicaMemory) > 0 && !slices.ContainsFunc(c.Offer.Replicas, func(rule offer.Rule) bool { return rule.Value > 1 }):
		return errors.New("--gpu-replica-memory limits the shares of a card, and none is shared; set --gpu-replicas too")
	case c.RestartMissed && !c.KubernetesAPI:
		return errors.New("--restart-missed needs the Kubernetes API, as only that knows a pod's restart policy; " + getAPI)
	case (c.NodeStatus || c.NodeLabels || c.StartupTaint != "") && !c.KubernetesAPI:
		return errors.New("--node-status, --node-labels and --startup-taint need the Kubernetes API; " + getAPI)
	case (c.NodeLabels || c.StartupTaint != "") && !c.NodeStatus:
		return errors.New("--node-labels and --startup-taint write the Node, which --node-status=false forbids; drop one or the other")
	case c.UsageMetrics && c.Discover.NVML == discover.NVMLOff:
		return errors.New("--usage-metrics asks NVML, which --nvml=off forbids; drop one or the other")
	}
	return nil
}

// OfferHere has the host's name for a node that is given none. At a boot that may be set after our start.
func (c *Config) OfferHere() offer.Settings {
	settings := c.Offer
	if settings.NodeName == "" {
		settings.NodeName, _ = os.Hostname()
	}
	return settings
}
