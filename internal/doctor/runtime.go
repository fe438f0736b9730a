package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
)

const greetingTimeout = 100 * time.Millisecond

// checkRuntime asks the daemon. To register with NRI ourselves would hold every
// container on the node still, and can deadlock containerd.
func (e *exam) checkRuntime() {
	report, err := status.Ask(e.node.Dir)
	switch {
	case errors.Is(err, fs.ErrPermission):
		e.fail("nri", "cannot ask the plugin: "+err.Error(), "run doctor as root")
		return
	case err != nil:
		e.fail("plugin", "it does not answer: "+err.Error(), e.system.restart)
	}
	if report == nil {
		if e.checkSocket() {
			e.pass("nri", "the runtime listens at "+e.cfg.NRISocket)
			e.warn("containers", "only a running plugin can tell which lack their driver", "run doctor again once the plugin runs")
		}
		return
	}
	e.daemon = report
	e.checkLink(report.Link)
	e.checkMissed(report)
	if trouble := report.Settings; trouble.Cause != "" {
		e.fail("settings", trouble.Cause, trouble.Fix)
	}
	if trouble := report.NodeStatus; trouble != nil && trouble.Cause != "" {
		e.warn("node-status", trouble.Cause, trouble.Fix)
	}
	switch trouble := report.API; {
	case trouble == nil:
	case trouble.Cause != "":
		e.warn("kubernetes-api", trouble.Cause, trouble.Fix)
	default:
		e.pass("kubernetes-api", "the plugin has credentials, and its last request, if any, succeeded")
	}
}

// checkSocket connects and hangs up, and adds a check only if that fails.
func (e *exam) checkSocket() (listens bool) {
	conn, err := hostsocket.Socket{Host: e.root, Path: e.cfg.NRISocket}.Dial()
	switch {
	case errors.Is(err, fs.ErrPermission):
		e.fail("nri", "cannot connect to the NRI "+err.Error(), "run doctor as root")
	case err != nil:
		fix := e.system.enableNRI
		if e.cfg.NRISocket != api.DefaultSocketPath {
			fix = "first check --nri-socket, which is usually " + api.DefaultSocketPath + "; if it is right, " + fix
		}
		e.fail("nri", "cannot connect to the NRI "+err.Error(), fix)
	default:
		defer conn.Close()
		// NRI waits for the plugin to speak, where gRPC greets at once.
		_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
		if n, _ := conn.Read(make([]byte, 1)); n == 0 {
			return true
		}
		e.fail("nri", e.cfg.NRISocket+" is no NRI socket", "give --nri-socket NRI's socket, and not the runtime's own")
	}
	return false
}

// checkCRI tries the CRI socket, if a setting depends on it.
func (e *exam) checkCRI(ctx context.Context) {
	if !e.cfg.KubernetesAPI && e.cfg.CRISocket == "" {
		return
	}
	if _, err := (cri.Runtime{Host: e.root, Path: e.cfg.CRISocket}).Live(ctx); err != nil {
		e.explain("cri", Warn, problem.Extend(err, "so nothing is restarted, and some Events are lost"))
	} else {
		e.pass("cri", "the runtime answers")
	}
}

func (e *exam) checkLink(link status.Link) {
	switch trouble := link.Trouble; {
	case link.Connected:
		e.pass("nri", "the plugin is registered with the runtime")
	case link.Idle:
		e.pass("nri", "the node has no use for it, so the plugin does not register with the runtime")
	case link.Off && e.daemon.DevicePlugin != nil && e.daemon.DevicePlugin.Yields:
		e.warn("nri", "it is off, so the pods of the allocator that has the GPUs get no driver from us", "unless the toolkit serves them, "+e.system.enableNRI)
	case link.Off:
		e.pass("nri", "it is off, which the device plugin's pods can do without; they get no device class and no check of "+
			"NVIDIA_REQUIRE_*, and no other container gets a driver")
	case link.Deferred:
		e.warn("nri", trouble.Cause, trouble.Fix)
	case !link.Retry.IsZero():
		wait := max(time.Until(link.Retry), 0).Round(time.Second)
		e.fail("nri", fmt.Sprintf("%s. The next try is within %s", trouble.Cause, wait), trouble.Fix)
	case !link.Syncing && !e.checkSocket():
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
			e.fail("containers", detail+", and is not restarted: "+m.Why, m.Remedy())
		}
	}
	switch {
	case report.Link.Idle, report.Link.Off:
	case !report.Link.Connected:
		e.warn("containers", "the plugin cannot tell which lack their driver while it is not connected", "fix nri first")
	case len(report.Missed) == 0:
		e.pass("containers", "no running container lacks its driver")
	}
}
