package status

import (
	"testing"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/test/fixture/roottest"
)

func TestAskPrefersTheDaemonThatIsConnected(t *testing.T) {
	host, err := rootfs.Open(t.TempDir())
	roottest.Must(t, err)
	defer host.Close()
	requireAnswer := func(when string, want *Link) {
		t.Helper()
		report, err := Ask(host, "/state")
		if err != nil || (report == nil) != (want == nil) || (want != nil && report.Link.Connected != want.Connected) {
			t.Errorf("%s: got %+v, %v", when, report, err)
		}
	}
	start := func(connected bool) *Server {
		s := &Server{Host: host, StateDir: "/state", Report: func() Report { return Report{Link: Link{Connected: connected}} }}
		roottest.Must(t, s.Keep())
		return s
	}
	requireAnswer("with none", nil)
	waiting, connected := start(false), start(true)
	requireAnswer("with two", &Link{Connected: true})
	connected.listener.Close()
	requireAnswer("after a kill", &Link{})

	roottest.Must(t, host.Remove(waiting.socket))
	roottest.Must(t, waiting.Keep())
	requireAnswer("after a repair", &Link{})
	waiting.Close()
	if left, _ := sockets(host, "/state"); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}
