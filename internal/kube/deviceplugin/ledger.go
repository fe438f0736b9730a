package deviceplugin

import (
	"context"
	"fmt"
	"maps"
	"time"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/problem"
)

const (
	auditInterval = 2 * time.Second
	// kubeletStart bounds the time from its socket's making until it serves its pods' devices, and until we have seen that socket.
	kubeletStart = time.Minute
)

// rewritePause grows, as a device may stay in the checkpoint and out of use: one of an init container, or any while the API server is away.
var rewritePause = backoff.Policy{First: auditInterval / 2, Factor: 2, Longest: 30 * time.Second}

// ledger follows which pod holds which GPU. Only the checkpoint frees one: a kubelet that has yet to reach its API server shows no pod.
type ledger struct {
	kubelet  kubelet.Kubelet
	holdings []kubelet.Holding
	version  hostsocket.Identity
	readErr  error
	// returning has those of ours whose pods the kubelet is not known to have admitted since its start.
	returning map[kubelet.Device]bool

	// inUse is nil until the kubelet has answered.
	inUse    map[kubelet.Device]bool
	audited  time.Time
	auditErr error
	// unused are the held devices that it lacked at the last rewrite, and rewrites how often in a row.
	unused    map[kubelet.Device]bool
	rewrites  int
	rewritten time.Time
}

// read reads the checkpoint if it has changed.
func (l *ledger) read() {
	version := l.identify(kubelet.Checkpoint)
	if version == l.version && l.readErr == nil {
		return
	}
	var holdings []kubelet.Holding
	if holdings, l.readErr = l.kubelet.Holdings(); l.readErr == nil {
		l.holdings, l.version = holdings, version
		l.returning = l.held(func(held kubelet.Holding) bool { return l.returning[held.Device] })
	}
}

func (l *ledger) held(counts func(kubelet.Holding) bool) map[kubelet.Device]bool {
	devices := map[kubelet.Device]bool{}
	for _, held := range l.holdings {
		if counts(held) {
			devices[held.Device] = true
		}
	}
	return devices
}

// meet begins with a kubelet to which we have no connection. One that is not new has admitted its pods long since.
func (l *ledger) meet() {
	isNew := l.kubeletIsNew()
	l.returning = l.held(func(held kubelet.Holding) bool { return held.Ours && isNew })
	l.inUse, l.unused, l.auditErr, l.audited = nil, nil, nil, time.Now()
}

func (l *ledger) kubeletIsNew() bool {
	made := l.identify(kubeletSocket).Made
	return made.IsZero() || time.Since(made) < kubeletStart
}

func (l *ledger) identify(name string) hostsocket.Identity {
	return hostsocket.Socket{Host: l.kubelet.Host, Path: kubelet.PluginDir + "/" + name}.Identity()
}

// audit asks the kubelet which devices are in use, while any is held. It is false if that is not due.
func (l *ledger) audit(ctx context.Context) bool {
	if time.Since(l.audited) < auditInterval || (len(l.holdings) == 0 && l.inUse != nil) {
		return false
	}
	inUse, err := l.kubelet.InUse(ctx)
	// The kubelet shows a pod a moment before it admits it, so once is not enough.
	maps.DeleteFunc(l.returning, func(device kubelet.Device, _ bool) bool { return inUse[device] && l.inUse[device] })
	if l.inUse, l.audited, l.auditErr = inUse, time.Now(), nil; err != nil && !l.kubeletIsNew() {
		l.auditErr = problem.Wrap(fmt.Errorf("cannot ask the kubelet of its pods, so a GPU may be held back after its pod's end, "+
			"and a DRA driver goes unseen: %w", err), "give --kubelet-dir the kubelet's --root-dir")
	}
	return true
}

// wantsRewrite reports, after an audit, whether the checkpoint may have a pod that has ended. The kubelet would leave that until its next allocation.
func (l *ledger) wantsRewrite() bool {
	unused := l.held(func(held kubelet.Holding) bool { return !l.inUse[held.Device] })
	if !maps.Equal(unused, l.unused) {
		l.unused, l.rewrites = unused, 0
	}
	if len(unused) == 0 || (l.rewrites > 0 && time.Since(l.rewritten) < rewritePause.After(l.rewrites)) {
		return false
	}
	l.rewrites, l.rewritten = l.rewrites+1, time.Now()
	return true
}
