package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/nodestatus"
)

// withoutToolkit and driver.enabled=false are the release's gpu-operator-values.yaml.
const withoutToolkit = "toolkit.enabled=false,cdi.enabled=false,cdi.nriPluginEnabled=false,operator.runtimeClass=runc"

// operator is NVIDIA's GPU Operator, as the API shows it.
type operator struct {
	*kube.ClusterPolicy
	// works is set if it does on any node, and hasWorked if it seems to have, as before a reboot.
	// Those nodes may depend on its settings, so we then advise no change.
	works, hasWorked bool
	// needlessDriver is set if it is to install a driver, and no node can depend on that.
	needlessDriver bool
	// className is the RuntimeClass that it makes for its pods, if any, and handler that of the one which exists.
	className, handler string
}

// findOperator returns nil if the cluster has none.
func findOperator(ctx context.Context, api *kube.Client, cfg *config.Config) (*operator, error) {
	policy, err := api.ClusterPolicy(ctx)
	if policy == nil || err != nil {
		return nil, err
	}
	o := &operator{ClusterPolicy: policy}
	if !policy.Spec.CDI.NRIPluginEnabled {
		o.className = cmp.Or(policy.Spec.Operator.RuntimeClass, usualClass)
		class, err := api.RuntimeClass(ctx, o.className)
		if o.handler = class.Handler; err != nil {
			return nil, err
		}
	}
	// Those two options give the driver's DaemonSets other names.
	if driver := policy.Spec.Driver; driver.Enabled && !driver.UsePrecompiled && !driver.UseNvidiaDriverCRD {
		inUse, err := api.RunsAnywhere(ctx, o.namespace(), "nvidia-driver-daemonset")
		if o.needlessDriver = !inUse; err != nil {
			return nil, err
		}
	}
	if o.works, err = api.RunsAnywhere(ctx, o.namespace(), "nvidia-operator-validator"); o.works || err != nil {
		return o, err
	}
	return o, api.EachNode(ctx, func(node *kube.Node) error {
		// Its feature discovery starts only on a node that it has validated.
		o.hasWorked = o.hasWorked || node.Metadata.Labels[nodestatus.DiscoveryKey] != "" || (offersGPUs(node) && !cfg.DevicePlugin)
		return nil
	})
}

func (o *operator) namespace() string {
	return cmp.Or(o.Status.Namespace, o.Metadata.Annotations["meta.helm.sh/release-namespace"], "gpu-operator")
}

// obstacles are its settings that keep it from working on a node whose driver is the host's.
func (o *operator) obstacles() (found []string) {
	if o.needlessDriver {
		found = append(found, "it installs a driver of its own")
	}
	if o.Spec.Toolkit.Enabled {
		found = append(found, "it installs NVIDIA's toolkit")
	}
	switch {
	case o.handler != "" && o.handler != o.className:
		found = append(found, fmt.Sprintf("it cannot take over the RuntimeClass %q, which has the handler %q", o.className, o.handler))
	case strings.Contains(o.className, "nvidia"):
		found = append(found, "its pods ask for NVIDIA's runtime")
	}
	return found
}

func (o *operator) fix() string {
	values := withoutToolkit
	if o.needlessDriver {
		values = "driver.enabled=false," + values
	}
	release := cmp.Or(o.Metadata.Annotations["meta.helm.sh/release-name"], "gpu-operator")
	chart := "nvidia/gpu-operator"
	// Helm would otherwise take the latest.
	if version, known := strings.CutPrefix(o.Metadata.Labels["helm.sh/chart"], "gpu-operator-"); known {
		chart += " --version " + version
	}
	return fmt.Sprintf("helm upgrade %s %s -n %s --reset-then-reuse-values --set %s", release, chart, o.namespace(), values)
}

// checkOperator reports whether the operator works on no node, which then explains all that follows from it.
func (f *findings) checkOperator(o *operator) (stalled bool) {
	const name = "gpu-operator"
	if o == nil {
		return false
	}
	switch obstacles := o.obstacles(); {
	case o.works:
		f.pass(name, "it has validated a node")
	case o.hasWorked, len(obstacles) == 0:
		f.warn(name, "its validator is ready on no node", "if this lasts, read kubectl describe pods -n "+o.namespace())
	default:
		f.fail(name, "it works on no node: "+strings.Join(obstacles, ", and "), o.fix())
	}
	return !o.works
}
