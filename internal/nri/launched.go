package nri

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/containerd/nri/pkg/api"
	nrinet "github.com/containerd/nri/pkg/net"

	"nri-nvidia-driver/internal/problem"
)

var errHoldingBack error = &problem.Error{
	Cause: "nri-nvidia-driver is not registering, as the runtime exited during its last NRI Synchronize",
	Fix:   `it connects by itself later, and "nri-nvidia-driver doctor" says more`,
}

// Launcher is a runtime that has started us itself. It hands over our config only
// once we have registered, and creates no container until we have answered.
type Launcher struct {
	// Config is the text of our file in its plugin_config_path, if it has one.
	Config string

	session *session
	// answer takes the function that answers the runtime's Configure.
	answer chan func(context.Context) error
}

// Launched registers with the runtime that started us, and returns nil if none did.
// Call it before starting any child process, and then ServeLaunched or Refuse.
func Launched(ctx context.Context) (*Launcher, error) {
	number := os.Getenv(api.PluginSocketEnvVar)
	if number == "" {
		return nil, nil
	}
	fd, err := strconv.Atoi(number)
	if err != nil {
		return nil, &problem.Error{
			Cause: fmt.Sprintf("%s is set by containerd to a descriptor, not to %q", api.PluginSocketEnvVar, number),
			Fix:   "use --nri-socket for a path",
		}
	}
	conn, err := nrinet.NewFdConn(fd)
	if err != nil {
		return nil, err
	}
	l := &Launcher{session: newSession(conn), answer: make(chan func(context.Context) error, 1)}
	configs := make(chan string, 1)
	l.session.configure = func(ctx context.Context, config string) error {
		configs <- config
		return (<-l.answer)(ctx)
	}
	// Nobody probes us, so the runtime must drop us if we freeze.
	l.session.start(ctx, &api.FailurePolicy{})
	select {
	case l.Config = <-configs:
		return l, nil
	case <-l.session.open.Done():
		return nil, fmt.Errorf("the runtime that started us did not configure us: %w", context.Cause(l.session.open))
	}
}

// Refuse puts the reason why we cannot run into the runtime's log, unless it has had its answer.
func (l *Launcher) Refuse(err error) {
	if l.session.Plugin == nil {
		l.answer <- func(context.Context) error { return err }
		// The runtime hangs up once it has the answer.
		time.Sleep(redialInterval)
	}
}

// ServeLaunched ends with the connection.
func (c *Connector) ServeLaunched(ctx context.Context, l *Launcher) {
	// A Synchronize that crashes the runtime would otherwise do so at each of its starts.
	if c.backoff = c.loadBackoff(); c.backoff.Syncing {
		// Had the runtime outlived that one, our standby would have said so.
		c.backoff = c.backoff.failed(true)
		c.saveBackoff(c.backoff, false)
	}
	if c.backoff.Crashes > 0 && time.Since(c.backoff.At) < crashWait {
		c.Log.Warn(errHoldingBack)
		l.Refuse(errHoldingBack)
		return
	}
	l.session.Plugin = c.Plugin
	l.answer <- func(ctx context.Context) error {
		l.session.awaitSnapshot(ctx)
		if why := c.Idle(); why != nil {
			// The runtime ends us for this, and our standby takes over.
			return problem.Extend(why, "so nri-nvidia-driver stays out of the runtime's way")
		}
		c.saveBackoff(c.backoff, true)
		return nil
	}
	if reached, err := c.follow(ctx, l.session); ctx.Err() == nil && c.Idle() == nil {
		c.lost(reached, err)
	}
}

// awaitSnapshot uses most of the time that a call has. To run out of it would get us dropped.
func (s *session) awaitSnapshot(ctx context.Context) {
	left := api.DefaultPluginRequestTimeout
	if deadline, ok := ctx.Deadline(); ok {
		left = time.Until(deadline)
	}
	select {
	case <-s.FirstSnapshot:
	case <-time.After(left * 3 / 4):
	}
}
