package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"nri-nvidia-driver/internal/plugin"
	"nri-nvidia-driver/internal/status"
)

// checkRuntime asks the daemon. To register with NRI ourselves would hold every
// container on the node still, and can deadlock containerd.
func (e *exam) checkRuntime() {
	report, err := status.Ask(e.root, e.cfg.StateDir)
	switch {
	case errors.Is(err, fs.ErrPermission):
		e.fail("nri", "cannot ask the plugin: "+err.Error(), "run doctor as root")
		return
	case err != nil:
		e.fail("plugin", "it does not answer: "+err.Error(), "read its log, and restart it")
	}
	if report == nil {
		if e.checkSocket() {
			e.pass("nri", "the runtime listens at "+e.cfg.NRISocket)
			e.warn("containers", "no plugin tells which were missed", "run doctor again once this release's plugin runs")
		}
		return
	}
	e.checkLink(report.Link)
	e.checkMissed(report)
	switch api := report.API; {
	case api == nil:
	case api.Cause != "":
		e.warn("kubernetes-api", api.Cause, api.Fix)
	default:
		e.pass("kubernetes-api", "no request to it is failing")
	}
}

// checkSocket connects and hangs up, and adds a check only if that fails.
func (e *exam) checkSocket() (listens bool) {
	conn, err := plugin.Socket{Host: e.root, Path: e.cfg.NRISocket}.Dial()
	switch {
	case errors.Is(err, fs.ErrPermission):
		e.fail("nri", err.Error(), "run doctor as root")
	case err != nil:
		e.fail("nri", err.Error(), e.system.enableNRI)
	default:
		conn.Close()
	}
	return err == nil
}

func (e *exam) checkLink(link status.Link) {
	switch trouble := link.Trouble; {
	case link.Connected:
		e.pass("nri", "the plugin is registered with the runtime")
	case !link.Retry.IsZero():
		wait := max(time.Until(link.Retry), 0).Round(time.Second)
		e.fail("nri", fmt.Sprintf("%s. The next try is within %s", trouble.Cause, wait), trouble.Fix)
	case !link.Listing && !e.checkSocket():
	case trouble.Cause != "":
		e.fail("nri", trouble.Cause, trouble.Fix)
	default:
		e.warn("nri", "the plugin has yet to connect to the runtime", "run doctor again in a moment")
	}
}

func (e *exam) checkMissed(report *status.Report) {
	for _, m := range report.Missed {
		if detail := m.String() + " was created without the driver"; m.Pending {
			e.fail("containers", detail+"; "+m.Why, "wait, or "+m.Recreate())
		} else {
			e.fail("containers", detail+", and is not restarted: "+m.Why, m.Recreate())
		}
	}
	switch {
	case !report.Link.Connected:
		e.warn("containers", "the plugin cannot tell which were missed while it is not connected", "mend nri first")
	case len(report.Missed) == 0:
		e.pass("containers", "none that runs was missed")
	}
}
