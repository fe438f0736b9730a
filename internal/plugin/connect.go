package plugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/api"
	nrilog "github.com/containerd/nri/pkg/log"
	"github.com/containerd/nri/pkg/stub"

	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/rootfs"
)

const (
	name = "nri-nvidia-driver"
	// index is late, so that we see devices that other plugins have added.
	index = "90"

	redialInterval = 100 * time.Millisecond
)

// Dial connects to the NRI socket at a host path.
func Dial(host *rootfs.Root, socket string) (conn net.Conn, err error) {
	// By descriptor, since the socket's path may be longer than an address holds.
	err = host.WithHandle(socket, func(fd int) error {
		conn, err = net.Dial("unix", rootfs.ProcPath(fd))
		return err
	})
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot connect to the NRI socket %q: %w", socket, err)
	}
	return conn, nil
}

// Serve keeps the plugin registered until ctx ends.
func (p *Plugin) Serve(ctx context.Context, dial func() (net.Conn, error), reporter *monitor.Reporter) {
	defer p.startLog()()
	h := &health{plugin: p, reporter: reporter, trial: trialTime}
	for ctx.Err() == nil {
		if conn, err := dial(); err != nil {
			h.dropped = false
			reporter.Report(monitor.PartNRI,
				problem.Wrap(err, `we wait for it, and "nri-nvidia-driver doctor" says how to turn NRI on`))
		} else {
			ended := make(chan error, 1)
			go func() { ended <- session(ctx, conn, name, p) }()
			h.follow(ctx, ended)
		}
		select {
		case <-ctx.Done():
		case <-time.After(redialInterval):
		}
	}
}

// session registers handlers on a connection and returns when it or ctx ends.
func session(ctx context.Context, conn net.Conn, pluginName string, handlers stub.SynchronizeInterface) error {
	defer conn.Close()
	ended := make(chan error, 2)
	options := []stub.Option{
		stub.WithConnection(&watchedConn{Conn: conn, ended: ended}),
		stub.WithLogger(quiet{nrilog.Get()}), stub.WithOnClose(func() {}),
	}
	if os.Getenv(api.PluginIdxEnvVar) == "" {
		options = append(options, stub.WithPluginName(pluginName), stub.WithPluginIdx(index))
	}
	client, err := stub.New(handlers, options...)
	if err != nil {
		return err
	}
	// Start never returns if the runtime dies halfway through registration, so
	// the connection itself is watched.
	go func() {
		if err := client.Start(ctx); err != nil {
			ended <- err
		}
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// watchedConn reports its first failed read.
type watchedConn struct {
	net.Conn
	once  sync.Once
	ended chan<- error
}

func (c *watchedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if err != nil {
		c.once.Do(func() { c.ended <- err })
	}
	return n, err
}

// quiet turns the NRI library's running commentary into debug lines.
type quiet struct{ nrilog.Logger }

func (q quiet) Infof(ctx context.Context, format string, args ...any) { q.Debugf(ctx, format, args...) }
func (q quiet) Warnf(ctx context.Context, format string, args ...any) { q.Debugf(ctx, format, args...) }
