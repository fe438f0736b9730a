// Package doctor checks each link between the kernel module and a container,
// and says how to mend it on this host. It changes nothing.
package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/pkg/discover"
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
	cfg    *config.Config
	host   *discover.Host
	root   *rootfs.Root
	system system
	checks []Check

	// What earlier checks found, for later ones. Any of it may be missing.
	state      *publish.State
	stateErr   error
	module     *discover.Module
	driver     *discover.Driver
	generation *publish.Generation
}

// Examine runs every check.
func Examine(ctx context.Context, cfg *config.Config) (Report, error) {
	e, err := begin(cfg)
	if err != nil {
		return Report{}, err
	}
	defer e.end()
	e.checkDriver()
	e.checkDevices(ctx)
	e.checkShares()
	e.checkPublished()
	e.checkOperatorRoot()
	e.checkRuntime(ctx)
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
		for again := report.Healthy; !again && ctx.Err() == nil; again = e.host.Changed() {
			time.Sleep(waitInterval)
		}
		e.end()
		if report.Healthy || ctx.Err() != nil {
			return report, nil //nolint:nilerr // when interrupted, the report says what was still missing
		}
	}
}

func begin(cfg *config.Config) (*exam, error) {
	host, err := discover.Open(cfg.Discover)
	if err != nil {
		return nil, err
	}
	root, err := rootfs.OpenHost(cfg.Discover.HostRoot)
	if err != nil {
		host.Close()
		return nil, err
	}
	e := &exam{cfg: cfg, host: host, root: root, system: identify(root)}
	e.state, e.stateErr = publish.Inspect(root, cfg.StateDir)
	return e, nil
}

func (e *exam) end() {
	if e.state != nil {
		e.state.Close()
	}
	e.root.Close()
	e.host.Close()
}

func (e *exam) report() Report {
	return Report{Checks: e.checks, Healthy: !slices.ContainsFunc(e.checks, func(c Check) bool { return c.Status == Fail })}
}

func (e *exam) pass(name, detail string) { e.checks = append(e.checks, Check{name, OK, detail, ""}) }

func (e *exam) warn(name, detail, fix string) {
	e.checks = append(e.checks, Check{name, Warn, detail, fix})
}

func (e *exam) fail(name, detail, fix string) {
	e.checks = append(e.checks, Check{name, Fail, detail, fix})
}

// explain splits an error into its cause and its fix.
func explain(err error) (cause, fix string) {
	if problem, ok := errors.AsType[*discover.Error](err); ok {
		return problem.Cause, problem.Fix
	}
	cause, fix, _ = strings.Cut(err.Error(), "; ")
	return cause, fix
}
