package nri

// Which runtime we are registered with. Each containerd on a node makes the NRI socket anew at the same
// path, as k3s's does beside the OS's own, and our connection to the earlier one lives on. This can go
// once each has a socket of its own by default.

import (
	"context"
	"errors"
	"slices"
	"time"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
)

const (
	socketInterval = time.Second
	// Every so many looks at the socket, a node with several runtimes is asked which is the kubelet's.
	looksPerQuestion = 5
	// CRI may come up some seconds after NRI.
	maxConfigReads = 30
)

var errMoved = errors.New("another runtime has taken the NRI socket's path")

var errOtherRuntime error = &problem.Error{
	Cause: "we are registered with another runtime than the kubelet's, so its containers get no driver",
	Fix: "check --cri-socket and --nri-socket; turn NRI on in the kubelet's runtime and off in the other, " +
		"and restart the kubelet's last",
}

// watchRuntime reads the runtime's config and keeps a session with the kubelet's runtime, until ctx ends.
func (c *Connector) watchRuntime(ctx context.Context, s *session) {
	configured, onOther, last := false, false, s.socket
	for look := 0; ctx.Err() == nil; look++ {
		if !configured && look < maxConfigReads {
			config, err := c.Runtime.Config(ctx)
			c.runtimeConfig.Store(&config)
			configured = err == nil || errors.Is(err, cri.ErrNoConfig)
		}
		socket := c.Socket.Identity()
		// A runtime that has started us is ours for good.
		taken := s.socket != hostsocket.Identity{} && socket != s.socket
		if (taken && socket != last) || (look%looksPerQuestion == 0 && (onOther || taken || c.Runtime.Several())) {
			other, unused := c.compareRuntimes(ctx)
			switch {
			case ctx.Err() != nil:
			// There is no way back, as ours has lost the path.
			case taken && (other || (unused && c.Runtime.KubeletsStartedLast())) && c.Socket.Listens(socket):
				s.end(errMoved)
				return
			case other:
				c.show(status.Link{}, errOtherRuntime)
			case onOther:
				c.show(status.Link{Connected: true}, nil)
			}
			onOther = other
		}
		last = socket
		backoff.Sleep(ctx, socketInterval)
	}
}

// compareRuntimes tells whether the kubelet's containers are another runtime's, and whether ours has none at all.
func (c *Connector) compareRuntimes(ctx context.Context) (other, unused bool) {
	live, _ := c.Runtime.Live(ctx)
	running := slices.DeleteFunc(live, func(container cri.Container) bool { return !container.Running })
	c.mutex.Lock()
	defer c.mutex.Unlock()
	isKnown := func(container cri.Container) bool { return c.known[container.ID] }
	return len(running) > 0 && !slices.ContainsFunc(running, isKnown), len(c.known) == 0
}
