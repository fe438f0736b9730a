package nri

import (
	"errors"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/status"
)

func TestSessionsThatDoNotLastAreOneFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, lines := newConnector(t, &node{}, t.TempDir())
		for i, lasts := range []time.Duration{time.Second, 2 * time.Second, time.Second, time.Hour, time.Hour} {
			conn, _ := net.Pipe()
			s := newSession(conn)
			time.AfterFunc(lasts, func() { s.end(errors.New(string(rune('a' + i)))) })
			s.reach(synchronized)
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
		healthy := healthz(c)
		if time.Sleep(time.Hour); healthy != "ok\n" || healthz(c) != "the NRI loop is stuck\n" {
			t.Errorf("with the loop it gave %q, and without %q", healthy, healthz(c))
		}
	})
}

func TestBackOff(t *testing.T) {
	const never = time.Hour
	huge := []cri.Container{{Large: status.Large{Bytes: maxMessageBytes + 1}}}
	fitting := []cri.Container{{Large: status.Large{Bytes: maxMessageBytes * 3 / 4}}}
	for name, c := range map[string]struct {
		backoff               SyncBackoff
		large                 []cri.Container
		newSocket, gone, want time.Duration
	}{
		"the first failure":            {SyncBackoff{Failures: 1}, nil, never, never, time.Second},
		"the third":                    {SyncBackoff{Failures: 3}, huge, never, never, 16 * time.Second},
		"the thousandth":               {SyncBackoff{Failures: 1000}, huge, never, never, 4 * time.Minute},
		"with no large pods":           {SyncBackoff{Failures: 1000}, nil, never, never, 4 * time.Minute},
		"a new socket":                 {SyncBackoff{Failures: 9}, huge, 7 * time.Second, never, 7 * time.Second},
		"the large pods go":            {SyncBackoff{Failures: 9}, huge, never, 8 * time.Second, 10 * time.Second},
		"a crash for another reason":   {SyncBackoff{Failures: 1, Crashes: 1}, nil, never, never, time.Second},
		"a crash for large pods":       {SyncBackoff{Failures: 1, Crashes: 1}, huge, time.Second, never, crashWait},
		"which are replaced":           {SyncBackoff{Failures: 1, Crashes: 1}, huge, time.Second, time.Minute, crashWait},
		"the third crash":              {SyncBackoff{Failures: 3, Crashes: 3}, nil, time.Second, never, crashWait},
		"a crash beside pods that fit": {SyncBackoff{Failures: 1, Crashes: 1}, fitting, never, never, time.Second},
		"which then go":                {SyncBackoff{Failures: 1, Crashes: 1}, huge, time.Second, time.Minute, time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			connector, _ := newConnector(t, &node{large: c.large, until: start.Add(c.gone), replaced: name == "which are replaced"}, t.TempDir())
			c.backoff.At = start
			connector.saveBackoff(c.backoff, false)
			connector.backoff = connector.loadBackoff()
			defer time.AfterFunc(c.newSocket, func() { _ = connector.Socket.Host.WriteFile("/socket", nil, 0o600) }).Stop()
			connector.backOff(t.Context())
			if got := time.Since(start).Truncate(time.Second); got != c.want || healthz(connector) != "ok\n" {
				t.Errorf("%s: it waited %s, want %s; its health is %s", name, got, c.want, healthz(connector))
			}
		})
	}
}
