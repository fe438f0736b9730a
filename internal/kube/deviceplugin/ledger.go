package deviceplugin

import (
	"context"
	"maps"
	"slices"
	"time"

	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	auditInterval = time.Second
	// rewriteInterval is for a device that the kubelet holds and never shows, as an init container's.
	rewriteInterval = 30 * time.Second
)

// ledger follows which pod holds which GPU. Only the checkpoint frees one: a kubelet that has yet to reach its API server shows no pod.
type ledger struct {
	kubelet  kubelet.Kubelet
	holdings []kubelet.Holding
	err      error
	// returning has those of ours whose pods the kubelet is not known to have admitted since its start.
	returning map[kubelet.Device]bool

	version            checkpointVersion
	inUse              map[kubelet.Device]bool
	audited, rewritten time.Time
}

type checkpointVersion struct {
	file    rootfs.FileID
	changed time.Time
}

// read reads the checkpoint if it has changed.
func (l *ledger) read(newKubelet bool) {
	var version checkpointVersion
	if info, err := l.kubelet.Host.Stat(kubelet.PluginDir + "/" + kubelet.Checkpoint); err == nil {
		version = checkpointVersion{info.ID(), info.Changed()}
	}
	if version != l.version || l.err != nil {
		var holdings []kubelet.Holding
		if holdings, l.err = l.kubelet.Holdings(); l.err == nil {
			l.holdings, l.version = holdings, version
		}
	}
	returning := map[kubelet.Device]bool{}
	for _, held := range l.holdings {
		if held.Ours && (newKubelet || l.returning[held.Device]) {
			returning[held.Device] = true
		}
	}
	if l.returning = returning; newKubelet {
		l.inUse, l.audited, l.rewritten = nil, time.Now(), time.Time{}
	}
}

// audit asks the kubelet of its pods while the offer depends on some. It reports whether
// one may have ended, so that the kubelet should be made to write its checkpoint anew.
func (l *ledger) audit(ctx context.Context, awaited []kubelet.Device, refused bool) (rewrite bool) {
	awaited = slices.AppendSeq(slices.Clone(awaited), maps.Keys(l.returning))
	if len(awaited) == 0 || time.Since(l.audited) < auditInterval {
		return refused
	}
	inUse, err := l.kubelet.InUse(ctx)
	// The kubelet shows a pod a moment before it admits it, so once is not enough.
	maps.DeleteFunc(l.returning, func(device kubelet.Device, _ bool) bool { return inUse[device] && l.inUse[device] })
	isNews := err == nil && (l.inUse == nil || !maps.Equal(inUse, l.inUse))
	anyGone := slices.ContainsFunc(awaited, func(device kubelet.Device) bool { return !inUse[device] })
	if rewrite = anyGone && (isNews || time.Since(l.rewritten) > rewriteInterval); rewrite {
		l.rewritten = time.Now()
	}
	l.inUse, l.audited = inUse, time.Now()
	return rewrite || refused
}
