package plugin

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/containerd/nri/pkg/api"
	nrinet "github.com/containerd/nri/pkg/net"

	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/problem"
)

// Launcher is a runtime that has started us itself. It hands over our config only
// once we have registered, and creates no container until we have answered.
type Launcher struct {
	// Config is the text of our file in its plugin_config_path, if it has one.
	Config string

	handlers *launchedPlugin
	ended    chan error
}

// launchedPlugin stands in for the plugin until that exists.
type launchedPlugin struct {
	*Plugin
	config  chan string
	verdict chan error
	// ready is closed once there is a first snapshot.
	ready <-chan struct{}
}

// Launched registers with the runtime that started us, and returns nil if none did.
// Call it before starting any child process, and then Serve or Refuse.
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
	l := &Launcher{
		handlers: &launchedPlugin{config: make(chan string, 1), verdict: make(chan error, 1)},
		ended:    make(chan error, 1),
	}
	go func() { l.ended <- session(ctx, conn, name, l.handlers) }()
	select {
	case l.Config = <-l.handlers.config:
		return l, nil
	case err := <-l.ended:
		return nil, fmt.Errorf("the runtime that started us did not configure us: %w", err)
	}
}

// Refuse puts the reason why we cannot run into the runtime's log, unless Serve came first.
func (l *Launcher) Refuse(err error) {
	if l.handlers.Plugin == nil {
		l.handlers.verdict <- err
		// The runtime hangs up once it has the answer.
		time.Sleep(redialInterval)
	}
}

// Serve ends with the connection, as the next runtime starts a new plugin.
func (l *Launcher) Serve(ctx context.Context, p *Plugin, ready <-chan struct{}, reporter *monitor.Reporter) {
	defer p.startLog()()
	l.handlers.Plugin, l.handlers.ready = p, ready
	l.handlers.verdict <- nil
	(&health{plugin: p, reporter: reporter, trial: trialTime}).follow(ctx, l.ended)
}

func (l *launchedPlugin) Configure(ctx context.Context, config, _, _ string) (api.EventMask, error) {
	l.config <- config
	if err := <-l.verdict; err != nil {
		return 0, err
	}
	l.awaitSnapshot(ctx)
	return 0, nil
}

func (l *launchedPlugin) Synchronize(
	ctx context.Context, pods []*api.PodSandbox, containers []*api.Container,
) ([]*api.ContainerUpdate, error) {
	l.awaitSnapshot(ctx)
	return l.Plugin.Synchronize(ctx, pods, containers)
}

// awaitSnapshot uses most of the time that a call has. To run out of it would end us for good.
func (l *launchedPlugin) awaitSnapshot(ctx context.Context) {
	left := api.DefaultPluginRequestTimeout
	if deadline, ok := ctx.Deadline(); ok {
		left = time.Until(deadline)
	}
	select {
	case <-l.ready:
	case <-time.After(left * 3 / 4):
	}
}
