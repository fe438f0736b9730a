package status

import (
	"strings"
	"testing"

	"nri-nvidia-driver/internal/problem"
)

func TestRolloutStopsOnlyWhereAnotherReleaseMightDoBetter(t *testing.T) {
	var (
		serving   = Driver{Readiness: Readiness{Ready, "fine"}}
		noFiles   = Driver{Unready: "unusable", Readiness: Readiness{DriverUnusable, "reboot"}}
		noModule  = Driver{Absent: true, Readiness: Readiness{NoModule, "load it"}}
		noHook    = Driver{Unready: "unusable", Readiness: Readiness{PluginFailing, "no hook"}}
		connected = Link{Connected: true}
		noNRI     = Link{Trouble: problem.Error{Cause: "NRI is off"}}
	)
	report := func(driver Driver, link Link) *Report {
		return &Report{Link: link, Readiness: readiness(driver, Report{Link: link})}
	}
	for name, c := range map[string]struct {
		driver Driver
		link   Link
		peer   *Report
		want   string
	}{
		"all is well":                 {serving, connected, report(serving, connected), ""},
		"it has just begun":           {Driver{Unready: StillLooking, Readiness: Readiness{Starting, StillLooking}}, Link{}, nil, StillLooking},
		"the node's files are wrong":  {noFiles, connected, report(noFiles, connected), ""},
		"and it is alone":             {noFiles, connected, nil, ""},
		"but has yet to connect":      {noFiles, Link{}, nil, "not connected"},
		"only it finds no files":      {noFiles, connected, report(serving, connected), "would not: reboot"},
		"only it finds no module":     {noModule, Link{}, report(serving, connected), "would not: load it"},
		"the node has no module":      {noModule, Link{}, nil, ""},
		"only the published are left": {Driver{Readiness: serving.Readiness, Overlooked: "wrong root"}, connected, report(serving, connected), "wrong root"},
		"it cannot publish":           {noHook, connected, nil, "no hook"},
		"as the last one could not":   {noHook, connected, report(noHook, connected), ""},
		"NRI is off at an install":    {serving, noNRI, nil, "NRI is off"},
		"and at an upgrade":           {serving, noNRI, report(serving, noNRI), ""},
		"only it cannot connect":      {serving, noNRI, &Report{Link: connected}, "would not: NRI is off"},
		"it waits for a stopping pod": {serving, Link{Deferred: true}, report(serving, connected), "stopping pods"},
	} {
		m, _ := newMonitor()
		m.SetDriver(c.driver)
		m.SetLink(c.link)
		probe := &rollout{monitor: m}
		if c.peer != nil {
			m.Peers = func() []*Report { return []*Report{c.peer} }
		}
		got := probe.obstacle()
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q", name, got)
		}
		if m.Peers = func() []*Report { return nil }; got == "" && probe.obstacle() != "" {
			t.Errorf("%s: it is not ready once its predecessor has gone", name)
		}
	}
}
