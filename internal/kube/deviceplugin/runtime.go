package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/problem"
)

// severalInterval is for a node with several runtimes, where only their containers tell which is the kubelet's.
const severalInterval = 30 * time.Second

// runtimeRetry is short at first, as the kubelet starts as soon as the runtime answers.
var runtimeRetry = backoff.Policy{First: 100 * time.Millisecond, Factor: 1.2, Longest: 2 * time.Second}

var (
	errCDIUnknown error = &problem.Error{Cause: "the runtime has yet to say whether it has CDI on", Fix: "try again in a moment"}
	errCDIIgnored       = errors.New("the runtime would not apply our CDI devices")
)

// Runtime is the kubelet's, asked through CRI.
type Runtime interface {
	Config(ctx context.Context) (cri.Config, error)
	Sockets() []hostsocket.Identity
}

// watchRuntime asks it after each of its starts. Until it answers, what it said last holds.
func (p *Plugin) watchRuntime(ctx context.Context) {
	var asked []hostsocket.Identity
	var answered time.Time
	for pause, failures := time.Duration(0), 0; backoff.Sleep(ctx, pause); {
		known := !answered.IsZero()
		if pause = pollInterval; *p.cdiErr.Load() != nil {
			// Another may be about to start, with a kubelet of its own.
			pause /= 4
		}
		sockets := p.Runtime.Sockets()
		if known && failures == 0 && slices.Equal(sockets, asked) && (len(sockets) < 2 || time.Since(answered) < severalInterval) {
			continue
		}
		config, err := p.Runtime.Config(ctx)
		if err == nil || errors.Is(err, cri.ErrNoConfig) {
			asked, answered, failures, err = sockets, time.Now(), 0, checkCDI(config, p.CDIDir, err)
		} else {
			failures++
			if pause = runtimeRetry.After(failures); known {
				continue
			}
			err = problem.Extend(err, "so no GPU is offered, as we cannot tell whether it has CDI on")
		}
		p.cdiErr.Store(&err)
		p.poke()
	}
}

// checkCDI returns why a pod with our CDI devices would start without its driver, or never.
func checkCDI(config cri.Config, dir string, noConfig error) error {
	var ignored problem.Error
	switch {
	case noConfig != nil:
		ignored = problem.Error{Cause: "no GPU is offered, as the runtime does not show whether it has CDI on", Fix: "use containerd or a recent CRI-O"}
	case len(config.CDIDirs) == 0:
		ignored = problem.Error{
			Cause: "no GPU is offered, as the runtime has CDI off and would start such pods without one",
			Fix:   "set enable_cdi = true in the CRI section of containerd's config and restart it, or use containerd 2.0 or later",
		}
	case !slices.ContainsFunc(config.CDIDirs, func(other string) bool { return layout.SamePlace(other) == layout.SamePlace(dir) }):
		ignored = problem.Error{
			Cause: fmt.Sprintf("no GPU is offered, as the runtime looks for CDI specs in %q and ours are in %q", config.CDIDirs, dir),
			Fix:   "give --cdi-dir one of those, or add ours to the runtime's cdi_spec_dirs",
		}
	default:
		return nil
	}
	return ignored.Matching(errCDIIgnored)
}
