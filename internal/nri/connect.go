package nri

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
)

const (
	// To look for a socket costs the runtime nothing.
	redialInterval = 100 * time.Millisecond
	// rejectedInterval follows a connection that ended before the runtime had any work with it.
	rejectedInterval = 500 * time.Millisecond
	// trialTime is longer than the runtime takes to give up on an answer.
	trialTime    = 3 * time.Second
	beatInterval = 10 * time.Second
)

var errSyncing error = &problem.Error{
	Cause: "the runtime has yet to synchronize with us, and starts no container meanwhile",
	Fix: "containerd first waits for every container that is stopping, so wait out the longest grace period; " +
		"if none is stopping it has deadlocked, as when a pod is removed with its containers just then, and needs a restart",
}

// Runtime is the kubelet's, asked through CRI.
type Runtime interface {
	Live(ctx context.Context) ([]cri.Container, error)
	Larger(ctx context.Context, bytes int) ([]cri.Container, error)
	PodSets(ctx context.Context, id, variable string) (bool, error)
	Config(ctx context.Context) (cri.Config, error)
	Several() bool
	KubeletsStartedLast() bool
}

// Connector keeps a plugin registered.
type Connector struct {
	*Plugin
	Socket hostsocket.Socket
	Saved  interface {
		Load() *SyncBackoff
		Save(*SyncBackoff)
	}
	// KeepConnected asks the runtime not to drop us for a slow answer. containerd 2.4.3 honours that.
	// Otherwise it drops a plugin that takes 2 s.
	KeepConnected bool
	// Optional is set where GPU pods are served through CDI, so that a runtime with NRI off is no failure.
	Optional bool
	// OnReady is called each time that containers start to reach us, and if they need not.
	OnReady func()
	// Idle returns why the node is not served by design, or nil.
	Idle func() error
	// CanWait reports whether no container needs us now.
	CanWait func() bool
	// IsStopping asks the Kubernetes API. It may be nil.
	IsStopping func(ctx context.Context, pod kube.Pod) (bool, error)

	backoff SyncBackoff
	// failing is set from a session that did not last until one does. All of that is one failure.
	failing    bool
	lastSocket hostsocket.Identity
}

func (c *Connector) Serve(ctx context.Context) {
	for ctx.Err() == nil {
		c.idle(ctx)
		stored := c.loadBackoff()
		if stored.Syncing {
			// A daemon records how its Synchronize ends. So this one was killed, or is still at it.
			c.saveBackoff(stored, false)
		}
		// Another daemon may have had a failure.
		if stored.At.After(c.backoff.At) {
			c.backoff = stored
		}
		if c.backoff.Failures > 0 {
			c.backOff(ctx)
		}
		c.awaitStopped(ctx)
		if conn := c.dial(ctx); conn != nil {
			c.attempt(ctx, conn)
		}
	}
}

// dial returns nil only when ctx ends.
func (c *Connector) dial(ctx context.Context) net.Conn {
	for ; ctx.Err() == nil; c.sleep(ctx, redialInterval) {
		conn, err := c.Socket.Dial()
		if err == nil {
			return conn
		}
		if c.Optional && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)) {
			c.show(status.Link{Off: true}, nil)
			c.OnReady()
			// It may stay so for good.
			c.sleep(ctx, rejectedInterval)
			continue
		}
		c.show(status.Link{}, problem.Wrap(fmt.Errorf("cannot connect to the NRI %w", err),
			`we wait for it; check the plugin's --nri-socket, or turn NRI on as "nri-nvidia-driver doctor" says`))
	}
	return nil
}

func (c *Connector) attempt(ctx context.Context, conn net.Conn) {
	socket := c.Socket.Identity()
	// A new runtime has not dropped us yet.
	c.failing, c.lastSocket = c.failing && socket == c.lastSocket, socket
	s := newSession(conn)
	s.Plugin, s.socket = c.Plugin, socket
	s.configure = func(context.Context, string) error {
		c.saveBackoff(c.backoff, true)
		return nil
	}
	// KeepConnected avoids a new Synchronize after a timeout, which would stall the node. The cost is that containers
	// wait while we are frozen. FailRequest stays unset, as it would end pods with restartPolicy Never.
	s.start(ctx, &api.FailurePolicy{KeepConnected: c.KeepConnected})
	reached, err := c.follow(ctx, s)
	if ctx.Err() != nil {
		return
	}
	if errors.Is(err, errMoved) {
		c.Log.Info(err.Error() + ", and we move to it")
		c.Monitor.SetLink(status.Link{})
		return
	}
	c.lost(reached, err)
	if reached == dialled {
		c.sleep(ctx, rejectedInterval)
		return
	}
	// A runtime that is dying may close our connection before its socket.
	c.sleep(ctx, redialInterval)
	if reached == steady {
		return
	}
	crashed := !c.Socket.Listens(socket)
	if crashed && reached == synchronized {
		// It ended after the Synchronize, so not because of that.
		c.backoff = SyncBackoff{}
	} else {
		c.Monitor.SyncFailures.Inc()
		c.backoff = c.backoff.failed(crashed)
	}
	c.saveBackoff(c.backoff, false)
}

// follow returns when a session or ctx has ended.
func (c *Connector) follow(ctx context.Context, s *session) (reached stage, err error) {
	defer s.conn.Close()
	defer c.Healer.SetSteady(false)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer s.end(nil)
	var trial <-chan time.Time
	for {
		c.Monitor.Beat(status.NRILoop)
		select {
		case <-time.After(beatInterval):
		case reached = <-s.progress:
			trial = time.After(trialTime)
			if reached == synchronized {
				c.saveBackoff(SyncBackoff{}, false)
				if !c.failing {
					c.connected()
				}
				watching.Go(func() { c.watchRuntime(s.open, s) })
			}
		case <-trial:
			if reached == configured {
				c.show(status.Link{Syncing: true}, errSyncing)
				continue
			}
			if c.failing {
				c.connected()
			}
			reached, c.failing, c.backoff = steady, false, SyncBackoff{}
			c.Healer.SetSteady(true)
			debug.FreeOSMemory()
		case <-s.open.Done():
			for len(s.progress) > 0 {
				reached = <-s.progress
			}
			return reached, context.Cause(s.open)
		case <-ctx.Done():
			if reached < synchronized {
				// It is we who give up, which says nothing of the runtime.
				c.saveBackoff(c.backoff, false)
			}
			return reached, ctx.Err()
		}
	}
}

func (c *Connector) connected() {
	c.show(status.Link{Connected: true}, nil)
	c.Log.Info("connected to the runtime")
	c.OnReady()
}

func (c *Connector) lost(reached stage, err error) {
	fix := "if this lasts, read the runtime's log"
	if reached == dialled {
		fix = "if this lasts, check that --nri-socket is NRI's socket and not the runtime's own, and read the runtime's log"
	}
	if !c.failing || errors.Is(err, errStuck) {
		c.show(status.Link{}, problem.Wrap(
			fmt.Errorf("lost the runtime, and containers start without us until it is back: %w", err), fix))
	}
	c.failing = reached != steady
}

// show tells the log, the metrics and doctor of the connection.
func (c *Connector) show(link status.Link, err error) {
	link.Trouble = problem.Of(err)
	c.Monitor.SetLink(link)
	c.Monitor.SetPart("nri", err)
}

func (c *Connector) sleep(ctx context.Context, span time.Duration) {
	c.Monitor.Beat(status.NRILoop)
	backoff.Sleep(ctx, span)
}
