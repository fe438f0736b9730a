package doctor

import (
	"context"
	"fmt"
	"strings"
	"time"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/kube/nodestatus"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
)

const (
	// settleTime covers a check right after an install: a kubelet tells of new devices every 10 s.
	settleTime     = 20 * time.Second
	settleInterval = 4 * time.Second
	clusterTimeout = 2 * time.Minute

	askNode = `run "nri-nvidia-driver doctor" in the plugin's pod on that node`
)

// ExamineCluster checks all nodes by what the Kubernetes API shows of them.
func ExamineCluster(ctx context.Context, cfg *config.Config) (Report, error) {
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	api := kube.New(ctx, cfg.Kubeconfig, func(error) {})
	for start := time.Now(); ; {
		var f findings
		if err := f.checkCluster(ctx, api, cfg); err != nil {
			return Report{}, problem.Wrap(err, "run it in the pod of a chart with nodeStatus on, or give --kubeconfig a user who may read nodes, "+
				"resourceslices, runtimeclasses, daemonsets and the GPU Operator's clusterpolicies")
		}
		if report := f.report(); report.Healthy || time.Since(start) >= settleTime || !backoff.Sleep(ctx, settleInterval) {
			return report, nil
		}
	}
}

func (f *findings) checkCluster(ctx context.Context, api *kube.Client, cfg *config.Config) error {
	byDRA, err := api.DRANodes(ctx, kubelet.DRADriver)
	if err != nil {
		return err
	}
	var ready int
	var unoffered []string
	err = api.EachNode(ctx, func(node *kube.Node) error {
		if f.checkCondition(node) {
			if ready++; !offersGPUs(node) && !byDRA[node.Metadata.Name] {
				unoffered = append(unoffered, node.Metadata.Name)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if len(f.checks) == 0 {
		f.fail("gpu-ready", "no node has the condition GPUReady, so the plugin has found no NVIDIA GPU",
			"if a node has one, "+askNode)
	}
	if ready == 0 {
		return nil
	}
	o, err := findOperator(ctx, api, cfg)
	if err != nil {
		return err
	}
	const name = "allocator"
	detail := "no GPU is offered on " + strings.Join(unoffered, ", ") + ", so pods that request one stay Pending"
	switch stalled := f.checkOperator(o); {
	case len(unoffered) == 0:
		f.pass(name, "each node that can run CUDA offers its GPUs")
	case stalled:
		f.fail(name, detail, "get the GPU Operator to work first")
	case cfg.DevicePlugin || o != nil || len(unoffered) < ready:
		f.fail(name, detail, askNode)
	case needsAllocator(cfg):
		f.fail(name, detail, turnOursOn+"\nif you have installed another allocator, "+askNode)
	default:
		f.warn(name, detail, `if that is intended, give our chart test.resource="", or helm test waits for one too`)
	}
	return nil
}

// checkCondition reports whether a node can run CUDA.
func (f *findings) checkCondition(node *kube.Node) bool {
	const name = "gpu-ready"
	condition := nodestatus.ConditionOf(node)
	detail := fmt.Sprintf("%s is %s: %s", node.Metadata.Name, condition.Reason, condition.Message)
	switch status.Reason(condition.Reason) {
	case "":
	case status.Ready:
		f.pass(name, detail)
	default:
		f.fail(name, detail, "for the steps on its OS, "+askNode)
	}
	return condition.Status == "True"
}

func offersGPUs(node *kube.Node) bool {
	for resource, amount := range node.Status.Allocatable {
		if strings.HasPrefix(resource, "nvidia.com/") && amount != "0" {
			return true
		}
	}
	return false
}
