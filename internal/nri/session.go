package nri

import (
	"context"
	"errors"
	"net"
	"os"
	"path"
	"time"

	"github.com/containerd/nri/pkg/api"
	nrilog "github.com/containerd/nri/pkg/log"
	"github.com/containerd/nri/pkg/stub"
	"github.com/containerd/ttrpc"

	"nri-nvidia-driver/internal/linux/hostsocket"
)

const (
	name = "nri-nvidia-driver"
	// index is late, so that we see devices that other plugins have added.
	index = "90"

	// stuckCall is far past the time that the runtime waits for an answer.
	stuckCall = 15 * time.Second
)

var errStuck = errors.New("we hung up, as one of our answers is stuck")

// stage is how far a session has come.
type stage int

const (
	dialled stage = iota
	// From here the runtime holds every container still, until its Synchronize is over.
	configured
	synchronized
	// A steady session has lasted longer than the runtime takes to give up on our first answer.
	steady
)

// session is one connection to the runtime.
type session struct {
	// Plugin must be set before configure returns.
	*Plugin
	conn net.Conn
	// socket is the one that was dialled, if any.
	socket    hostsocket.Identity
	configure func(ctx context.Context, config string) error

	progress chan stage
	// open ends with the session, and its cause says why.
	open context.Context
	end  context.CancelCauseFunc
}

func newSession(conn net.Conn) *session {
	open, end := context.WithCancelCause(context.Background())
	return &session{conn: conn, progress: make(chan stage, 2), open: open, end: end}
}

// start registers with the runtime. The caller closes conn once the session has ended.
func (s *session) start(ctx context.Context, policy *api.FailurePolicy) {
	options := []stub.Option{
		stub.WithConnection(&watchedConn{Conn: s.conn, failed: s.end}),
		stub.WithLogger(quiet{nrilog.Get()}), stub.WithOnClose(func() {}), stub.WithFailurePolicy(policy),
		stub.WithTTRPCOptions(nil, []ttrpc.ServerOpt{ttrpc.WithUnaryServerInterceptor(s.intercept)}),
	}
	if os.Getenv(api.PluginIdxEnvVar) == "" {
		options = append(options, stub.WithPluginName(name), stub.WithPluginIdx(index))
	}
	go func() {
		client, err := stub.New(s, options...)
		if err == nil {
			err = client.Start(ctx)
		}
		if err != nil {
			s.end(err)
		}
	}()
}

func (s *session) reach(next stage) {
	select {
	case s.progress <- next:
	default:
	}
}

func (s *session) Configure(ctx context.Context, config, _, _ string) (api.EventMask, error) {
	err := s.configure(ctx, config)
	if err == nil {
		s.reach(configured)
	}
	return 0, err
}

func (s *session) Synchronize(
	ctx context.Context, pods []*api.PodSandbox, containers []*api.Container,
) ([]*api.ContainerUpdate, error) {
	defer s.reach(synchronized)
	s.awaitSnapshot(ctx)
	return s.Plugin.Synchronize(ctx, pods, containers)
}

// intercept surrounds every call from the runtime.
func (s *session) intercept(
	ctx context.Context, unmarshal ttrpc.Unmarshaler, info *ttrpc.UnaryServerInfo, method ttrpc.Method,
) (any, error) {
	// Before Configure has returned, there may be no plugin.
	if path.Base(info.FullMethod) != "Configure" {
		defer s.watch()()
	}
	return method(ctx, func(request any) error {
		err := unmarshal(request)
		if part, ok := request.(*api.SynchronizeRequest); ok {
			slim(part.GetPods(), part.GetContainers())
		}
		return err
	})
}

// watch hangs up on a call that does not end, so that no container waits for the next one.
func (s *session) watch() (done func()) {
	alarm := time.AfterFunc(stuckCall, func() {
		s.Monitor.StuckCalls.Add(1)
		s.end(errStuck)
	})
	return func() {
		if !alarm.Stop() {
			s.Monitor.StuckCalls.Add(-1)
		}
	}
}

// quiet turns the NRI library's running commentary into debug lines.
type quiet struct{ nrilog.Logger }

func (q quiet) Infof(ctx context.Context, format string, args ...any) { q.Debugf(ctx, format, args...) }
func (q quiet) Warnf(ctx context.Context, format string, args ...any) { q.Debugf(ctx, format, args...) }
