package nri

import (
	"context"
	"errors"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/test/fixture/roottest"
)

// fakeNode has large containers until a given moment.
type fakeNode struct {
	large    []cri.Container
	until    time.Time
	replaced bool
	setback  []byte
}

func (n *fakeNode) Larger(ctx context.Context, _ int) ([]cri.Container, error) {
	if n.replaced {
		return n.large, nil
	}
	return n.Remaining(ctx, nil)
}

func (*fakeNode) Running(context.Context) ([]cri.Container, error) { return nil, nil }
func (*fakeNode) Config(context.Context) (cri.Config, error)       { return cri.Config{}, nil }
func (*fakeNode) Several() bool                                    { return false }
func (*fakeNode) KubeletsStartedLast() bool                        { return false }
func (n *fakeNode) Setback() []byte                                { return n.setback }
func (n *fakeNode) SaveSetback(content []byte) error               { n.setback = content; return nil }

func (n *fakeNode) Remaining(context.Context, []cri.Container) ([]cri.Container, error) {
	if time.Now().Before(n.until) {
		return n.large, nil
	}
	return nil, nil
}

func newConnector(t *testing.T, n *fakeNode) (*Connector, *test.Hook) {
	host, err := rootfs.Open(t.TempDir())
	roottest.Must(t, err)
	t.Cleanup(host.Close)
	p := newPlugin()
	log, lines := test.NewNullLogger()
	return &Connector{
		Plugin: p, Socket: Socket{host, "/socket"}, Runtime: n, Memory: n, Log: p.healer.Log,
		Monitor: p.healer.Monitor, Reporter: monitor.NewReporter(p.healer.Monitor, log), OnReady: func() {},
	}, lines
}

func TestSessionsThatDoNotLastAreOneFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, lines := newConnector(t, &fakeNode{})
		for i, lasts := range []time.Duration{time.Second, 2 * time.Second, time.Second, time.Hour, time.Hour} {
			conn, _ := net.Pipe()
			s := newSession(conn)
			time.AfterFunc(lasts, func() { s.end(errors.New(string(rune('a' + i)))) })
			s.reach(listed)
			c.lost(c.follow(t.Context(), s))
		}
		var got []logrus.Level
		for _, line := range lines.Entries {
			got = append(got, line.Level)
		}
		lost, back := logrus.WarnLevel, logrus.InfoLevel
		if want := []logrus.Level{lost, back, lost, back, lost}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		healthy := healthz(c.Plugin)
		if time.Sleep(time.Hour); healthy != "ok\n" || healthz(c.Plugin) != "the NRI loop is stuck\n" {
			t.Errorf("with the loop it gave %q, and without %q", healthy, healthz(c.Plugin))
		}
	})
}

func TestBackOff(t *testing.T) {
	const never = time.Hour
	huge := []cri.Container{{Large: status.Large{Bytes: maxMessageBytes + 1}}}
	fitting := []cri.Container{{Large: status.Large{Bytes: maxMessageBytes * 3 / 4}}}
	for name, c := range map[string]struct {
		setback               setback
		large                 []cri.Container
		newSocket, gone, want time.Duration
	}{
		"the first failure":            {setback{Failures: 1}, nil, never, never, time.Second},
		"the third":                    {setback{Failures: 3}, huge, never, never, 16 * time.Second},
		"the thousandth":               {setback{Failures: 1000}, huge, never, never, longestWaitIfLarge},
		"with no large pods":           {setback{Failures: 1000}, nil, never, never, longestWait},
		"a new socket":                 {setback{Failures: 9}, huge, 7 * time.Second, never, 7 * time.Second},
		"the large pods go":            {setback{Failures: 9}, huge, never, 8 * time.Second, 10 * time.Second},
		"a crash for another reason":   {setback{Failures: 1, Crashes: 1}, nil, never, never, time.Second},
		"a crash for large pods":       {setback{Failures: 1, Crashes: 1}, huge, time.Second, never, crashWait},
		"which are replaced":           {setback{Failures: 1, Crashes: 1}, huge, time.Second, time.Minute, crashWait},
		"the third crash":              {setback{Failures: 3, Crashes: 3}, nil, time.Second, never, crashWait},
		"a crash beside pods that fit": {setback{Failures: 1, Crashes: 1}, fitting, never, never, time.Second},
		"which then go":                {setback{Failures: 1, Crashes: 1}, huge, time.Second, time.Minute, time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			connector, _ := newConnector(t, &fakeNode{large: c.large, until: start.Add(c.gone), replaced: name == "which are replaced"})
			connector.remember(c.setback.dated())
			connector.setback = connector.recall()
			defer time.AfterFunc(c.newSocket, func() { _ = connector.Socket.Host.WriteFile("/socket", nil, 0o600) }).Stop()
			connector.backOff(t.Context())
			if got := time.Since(start).Truncate(time.Second); got != c.want || healthz(connector.Plugin) != "ok\n" {
				t.Errorf("%s: it waited %s, want %s; its health is %s", name, got, c.want, healthz(connector.Plugin))
			}
		})
	}
}
