package status

import (
	"testing"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/test/fixture/roottest"
)

func TestAskPrefersTheDaemonThatIsConnected(t *testing.T) {
	host, err := rootfs.Open(t.TempDir())
	roottest.Must(t, err)
	defer host.Close()
	dir := state.Dir{Host: host, Path: "/state"}
	requireAnswer := func(when string, want *Link) {
		t.Helper()
		report, err := Ask(dir)
		if err != nil || (report == nil) != (want == nil) || (want != nil && report.Link.Connected != want.Connected) {
			t.Errorf("%s: got %+v, %v", when, report, err)
		}
	}
	start := func(connected bool) *Server {
		s := &Server{Dir: dir, Report: func() Report { return Report{Link: Link{Connected: connected}} }}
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
	if left, _ := sockets(dir); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}
