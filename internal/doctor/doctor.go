// Package doctor checks each link between the kernel module and a container,
// and says how to fix it on this host. It changes nothing: it plans as the daemon
// would, and reports the outcome and the work that is left undone.
package doctor

import (
	"context"
	"slices"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/reconcile"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
)

type Status string

// A warning leaves containers working, if not in every respect.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Report is all findings. It is healthy if none is a failure.
type Report struct {
	Healthy bool    `json:"healthy"`
	Checks  []Check `json:"checks"`
}

type exam struct {
	cfg    *config.Config
	loop   *reconcile.Loop
	node   *reconcile.Node
	root   *rootfs.Root
	system system
	checks []Check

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
	failed := slices.ContainsFunc(e.checks, func(c Check) bool { return c.Status == Fail })
	checks := slices.Clone(e.checks)
	for i := range checks {
		checks[i].Fix = e.system.way.reword(checks[i].Fix)
	}
	return Report{Checks: checks, Healthy: !failed}
}

func (e *exam) pass(name, detail string) { e.checks = append(e.checks, Check{name, OK, detail, ""}) }

func (e *exam) warn(name, detail, fix string) {
	e.checks = append(e.checks, Check{name, Warn, detail, fix})
}

func (e *exam) fail(name, detail, fix string) {
	e.checks = append(e.checks, Check{name, Fail, detail, fix})
}

// withFix replaces an error's fix, unless there is no other.
func withFix(err error, fix string) error {
	if err == nil || fix == "" {
		return err
	}
	return &problem.Error{Cause: problem.Of(err).Cause, Fix: fix}
}

func (e *exam) explain(name string, status Status, err error) (found bool) {
	if err != nil {
		parts := problem.Of(err)
		e.checks = append(e.checks, Check{name, status, parts.Cause, parts.Fix})
	}
	return err != nil
}
