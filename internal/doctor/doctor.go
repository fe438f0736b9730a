// Package doctor checks each link between the kernel module and a container,
// and says how to mend it on this host. It changes nothing: it plans as the daemon
// would, and reports the outcome and the work that is left undone.
package doctor

import (
	"context"
	"slices"
	"time"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/reconcile"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
)

const waitInterval = 500 * time.Millisecond

// Status is the result of a check.
type Status string

// A warning leaves containers working, if not in every respect.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

// Check is one finding.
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

// exam is one round of checks.
type exam struct {
	cfg      *config.Config
	observer *reconcile.Observer
	root     *rootfs.Root
	system   system
	checks   []Check

	// state is nil if there is none, or with stateErr.
	state    *publish.State
	stateErr error
	seen     plan.Observation
	outcome  plan.Outcome
	// These are what the runtime and the daemon have told.
	runtime cri.Config
	skipped []status.Skipped
}

// Examine runs every check.
func Examine(ctx context.Context, cfg *config.Config) (Report, error) {
	e, err := begin(cfg)
	if err != nil {
		return Report{}, err
	}
	defer e.end()
	if query := e.outcome.Work.AskNVML; query != nil {
		e.seen.NVML = new(e.observer.AskNVML(ctx, *query))
		e.plan()
	}
	e.checkDriver()
	e.checkDevices()
	e.checkShares()
	e.checkPublished()
	e.checkOperatorRoot()
	e.checkRuntime()
	e.checkCRI(ctx)
	e.checkHandlers(ctx)
	e.checkSkipped()
	e.checkSpecs()
	e.checkSELinux()
	return e.report(), nil
}

// Wait blocks until the module and its files are usable or ctx ends, and
// reports on those alone. It passes each new obstacle to waiting.
func Wait(ctx context.Context, cfg *config.Config, waiting func(Check)) (Report, error) {
	var last Check
	for {
		e, err := begin(cfg)
		if err != nil {
			return Report{}, err
		}
		e.checkDriver()
		report := e.report()
		if obstacle := e.checks[len(e.checks)-1]; !report.Healthy && obstacle != last {
			last = obstacle
			waiting(obstacle)
		}
		for again := report.Healthy; !again && ctx.Err() == nil; again = e.observer.Changed() {
			time.Sleep(waitInterval)
		}
		e.end()
		if report.Healthy || ctx.Err() != nil {
			return report, nil //nolint:nilerr // when interrupted, the report says what was still missing
		}
	}
}

func begin(cfg *config.Config) (*exam, error) {
	observer, err := reconcile.Open(cfg, plan.DryRun)
	if err != nil {
		return nil, err
	}
	e := &exam{cfg: cfg, observer: observer, root: observer.Root, system: identify(observer.Root)}
	// The files and the GPUs can be checked without it, so its error is a check of its own.
	e.state, e.stateErr = publish.Inspect(e.root, cfg.StateDir)
	e.seen.Driver = observer.Driver()
	e.seen.Published = observer.Published(reconcile.Access{State: e.state}, e.seen.Driver)
	e.plan()
	return e, nil
}

func (e *exam) plan() { e.outcome = plan.Next(e.observer.Settings, e.outcome, e.seen, time.Now()) }

func (e *exam) end() {
	if e.state != nil {
		e.state.Close()
	}
	e.observer.Close()
}

func (e *exam) report() Report {
	failed := slices.ContainsFunc(e.checks, func(c Check) bool { return c.Status == Fail })
	return Report{Checks: e.checks, Healthy: !failed}
}

func (e *exam) pass(name, detail string) { e.checks = append(e.checks, Check{name, OK, detail, ""}) }

func (e *exam) warn(name, detail, fix string) {
	e.checks = append(e.checks, Check{name, Warn, detail, fix})
}

func (e *exam) fail(name, detail, fix string) {
	e.checks = append(e.checks, Check{name, Fail, detail, fix})
}

// explain adds a check for an error, if there is one.
func (e *exam) explain(name string, status Status, err error) (found bool) {
	if err != nil {
		parts := problem.Of(err)
		e.checks = append(e.checks, Check{name, status, parts.Cause, parts.Fix})
	}
	return err != nil
}
