package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
)

const (
	// usualClass is the RuntimeClass that charts name.
	usualClass = "nvidia"
	// apiTimeout is for all questions together, so that a node's checks hardly wait for a server that is away.
	apiTimeout = 3 * time.Second

	upgradeChart = "upgrade our chart with --reset-then-reuse-values --set "
	noAllocator  = "nothing hands out the GPUs, so a pod that requests " + kubelet.GPUResource + " stays Pending"
	turnOursOn   = upgradeChart + `devicePlugin.enabled=true, or give an OS package the setting "device-plugin: true" and restart it`
)

// needsAllocator is false where pods are meant to get GPUs without asking the kubelet.
func needsAllocator(cfg *config.Config) bool {
	return len(cfg.Policy.SharedGPUNamespaces)+len(cfg.Policy.RuntimeClassNamespaces) == 0
}

// checkAllocation finds what keeps pods from the GPUs of a Kubernetes node whose driver is in order.
func (e *exam) checkAllocation(ctx context.Context) {
	if e.daemon == nil || e.daemon.Readiness.Reason == "" || e.daemon.Readiness.Reason.IsFailure() || !e.root.Has(kubelet.PluginDir, unix.S_IFDIR) {
		return
	}
	operatorStalled := e.cfg.KubernetesAPI && e.checkOperatorAndClass(ctx)
	const name = "allocator"
	var others []string
	for _, rival := range (kubelet.Kubelet{Host: e.root, Root: e.cfg.KubeletDir}).Rivals() {
		others = append(others, rival.Name)
	}
	others = slices.Compact(others)
	starved := slices.IndexFunc(e.daemon.Skipped, func(s status.Skipped) bool { return s.DevicePlugin })
	switch {
	case starved >= 0:
		verdict := Fail
		// One that listens has a driver from elsewhere, such as the toolkit.
		if len(others) > 0 {
			verdict = Warn
		}
		cause := fmt.Sprintf("%s gets no driver from us, as %s", e.daemon.Skipped[starved], status.DevicePluginCause)
		e.explain(name, verdict, &problem.Error{Cause: cause, Fix: status.DevicePluginFix})
	case len(others) > 1:
		e.fail(name, strings.Join(others, " and ")+" each hand out the same GPUs, so two pods may get one", "uninstall all but one of them")
	case e.daemon.DevicePlugin != nil, operatorStalled:
	case len(others) == 1:
		e.pass(name, others[0]+" hands out the GPUs")
	case needsAllocator(e.cfg):
		e.warn(name, noAllocator, turnOursOn)
	}
}

func (e *exam) checkOperatorAndClass(ctx context.Context) (operatorStalled bool) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	api := kube.New(ctx, e.cfg.Kubeconfig, func(error) {})
	o, err := findOperator(ctx, api, e.cfg)
	// An account may lack these rights by choice, and the check of the API tells of a server that is away.
	if err != nil {
		return false
	}
	operatorStalled = e.checkOperator(o)
	// The operator would make its class again.
	if o == nil || o.className != usualClass {
		e.checkRuntimeClass(ctx, api)
	}
	return operatorStalled
}

// checkRuntimeClass finds one that names a runtime which the node lacks.
func (e *exam) checkRuntimeClass(ctx context.Context, api *kube.Client) {
	class, _ := api.RuntimeClass(ctx, usualClass)
	// With a selector, it may be meant for other nodes.
	if class.Handler == "" || len(class.Scheduling.NodeSelector) > 0 || len(e.runtime.Handlers) == 0 || e.runtime.Handlers[class.Handler].Kind != cri.Unknown {
		return
	}
	e.warn("handlers", fmt.Sprintf("the RuntimeClass %q has the handler %q, which this node lacks, so none of its pods starts here", usualClass, class.Handler),
		"if any node has NVIDIA's toolkit, follow docs/moving.md; if none has, run kubectl delete runtimeclass "+usualClass+", and "+upgradeChart+"runtimeClass.create=true")
}
