// Package doctor checks each link between the kernel module and a container,
// and says how to fix it on this host. It changes nothing: it plans as the daemon
// would, and reports the outcome and the work that is left undone.
package doctor

import (
	"context"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/reconcile"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
)

type exam struct {
	findings
	cfg    *config.Config
	loop   *reconcile.Loop
	node   *reconcile.Node
	root   *rootfs.Root
	system system

	outcome *plan.Outcome
	runtime cri.Config
	daemon  *status.Report
}

func Examine(ctx context.Context, cfg *config.Config) (Report, error) {
	e, err := begin(cfg)
	if err != nil {
		return Report{}, err
	}
	defer e.node.Close()
	if e.outcome.NVMLLibrary != "" {
		e.loop.NVML.AskNow(ctx, e.outcome.NVMLLibrary)
		e.outcome = e.loop.Reconcile(nil)
	}
	e.checkDriver()
	e.checkDevices()
	e.checkShares()
	e.checkPublished()
	e.checkOperatorRoot()
	e.checkHiddenSettings()
	if e.system.confined {
		e.warn("nri", "SELinux keeps pods from the plugin's socket and the runtime's, so neither can be asked about containers",
			"to see which were served, look for nri-nvidia-driver's lines in "+e.system.runtimeLog)
		e.warn("kernel-log", "SELinux keeps the plugin from the kernel's log, so a GPU that fails in use goes unseen",
			"watch talosctl dmesg for lines with Xid")
	} else {
		e.checkRuntime()
		e.checkCRI(ctx)
		e.checkHandlers(ctx)
		e.checkSkipped()
		e.checkDevicePlugin()
		e.checkAllocation(ctx)
	}
	e.checkSpecs()
	e.checkSELinux()
	return e.report(), nil
}

// Wait blocks until the module and its files are usable or ctx ends, and
// reports on those alone. It passes each new obstacle to waiting.
func Wait(ctx context.Context, cfg *config.Config, waiting func(Check)) (Report, error) {
	e, err := begin(cfg)
	if err != nil {
		return Report{}, err
	}
	defer e.node.Close()
	for last := (Check{}); ; e.outcome, e.checks = e.loop.Reconcile(nil), nil {
		e.checkDriver()
		report := e.report()
		// When interrupted, the report says what was still missing.
		if report.Healthy || ctx.Err() != nil {
			return report, nil
		}
		if obstacle := report.Checks[len(report.Checks)-1]; obstacle != last {
			last = obstacle
			waiting(obstacle)
		}
		e.loop.Await(ctx, func() {})
	}
}

func begin(cfg *config.Config) (*exam, error) {
	loop, node, err := reconcile.Open(cfg, reconcile.DryRun, nil)
	if err != nil {
		return nil, err
	}
	host := node.Dir.Host
	return &exam{cfg: cfg, loop: loop, node: node, root: host, system: identify(host, cfg.Discover.HostRoot != "/"), outcome: loop.Reconcile(nil)}, nil
}

func (e *exam) report() Report {
	report := e.findings.report()
	for i, check := range report.Checks {
		report.Checks[i].Fix = e.system.way.reword(check.Fix)
	}
	return report
}
