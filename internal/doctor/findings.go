package doctor

import (
	"slices"

	"nri-nvidia-driver/internal/problem"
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

type findings struct{ checks []Check }

func (f *findings) report() Report {
	failed := slices.ContainsFunc(f.checks, func(c Check) bool { return c.Status == Fail })
	return Report{Checks: slices.Clone(f.checks), Healthy: !failed}
}

func (f *findings) pass(name, detail string) {
	f.checks = append(f.checks, Check{name, OK, detail, ""})
}

func (f *findings) warn(name, detail, fix string) {
	f.checks = append(f.checks, Check{name, Warn, detail, fix})
}

func (f *findings) fail(name, detail, fix string) {
	f.checks = append(f.checks, Check{name, Fail, detail, fix})
}

// withFix replaces an error's fix, unless there is no other.
func withFix(err error, fix string) error {
	if err == nil || fix == "" {
		return err
	}
	return &problem.Error{Cause: problem.Of(err).Cause, Fix: fix}
}

func (f *findings) explain(name string, status Status, err error) (found bool) {
	if err != nil {
		parts := problem.Of(err)
		f.checks = append(f.checks, Check{name, status, parts.Cause, parts.Fix})
	}
	return err != nil
}
