package nri

// Which runtime we are registered with. Each containerd on a node makes the NRI socket anew at the same
// path, as k3s's does beside the OS's own, and our connection to the earlier one lives on.

import (
	"context"
	"errors"
	"sync"
	"time"

	"nri-nvidia-driver/internal/kube/cri"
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

// idSet has the containers that a runtime has told us of.
type idSet struct {
	mutex sync.Mutex
	ids   map[string]bool
}

func (s *idSet) with(use func(ids map[string]bool)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.ids == nil {
		s.ids = map[string]bool{}
	}
	use(s.ids)
}

// attend reads the runtime's config and keeps a session with the kubelet's runtime, until ctx ends.
func (c *Connector) attend(ctx context.Context, s *session) {
	configured, astray, last := false, false, s.socket
	for look := 0; ctx.Err() == nil; look++ {
		if !configured && look < maxConfigReads {
			config, err := c.Runtime.Config(ctx)
			c.Plugin.config.Store(&config)
			configured = err == nil || errors.Is(err, cri.ErrNoConfig)
		}
		socket := c.Socket.Identity()
		// A runtime that has started us is ours for good.
		taken := s.socket != SocketIdentity{} && socket != s.socket
		if (taken && socket != last) || (look%looksPerQuestion == 0 && (astray || taken || c.Runtime.Several())) {
			other, unused := c.compareRuntimes(ctx)
			switch {
			case ctx.Err() != nil:
			// There is no way back, as ours has lost the path.
			case taken && (other || (unused && c.Runtime.KubeletsStartedLast())) && c.Socket.Listens(socket):
				s.end(errMoved)
				return
			case other:
				c.show(status.Link{}, errOtherRuntime)
			case astray:
				c.show(status.Link{Connected: true}, nil)
			}
			astray = other
		}
		last = socket
		select {
		case <-ctx.Done():
		case <-time.After(socketInterval):
		}
	}
}

// compareRuntimes tells whether the kubelet's containers are another runtime's, and whether ours has none at all.
func (c *Connector) compareRuntimes(ctx context.Context) (other, unused bool) {
	running, _ := c.Runtime.Running(ctx)
	c.Plugin.containers.with(func(ours map[string]bool) {
		other, unused = len(running) > 0, len(ours) == 0
		for _, container := range running {
			other = other && !ours[container.ID]
		}
	})
	return other, unused
}
