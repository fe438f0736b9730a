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
	start := func(connected bool) *state.Listener {
		monitor := &Monitor{report: Report{Link: Link{Connected: connected}}}
		listener := &state.Listener{Dir: dir, Name: state.StatusDir, Answer: monitor.Tell}
		roottest.Must(t, listener.Keep())
		return listener
	}
	requireAnswer("with none", nil)
	waiting, connected := start(false), start(true)
	defer waiting.Close()
	requireAnswer("with two", &Link{Connected: true})
	connected.Close()
	// It refuses connections, as the socket of a daemon that was killed does.
	roottest.Must(t, host.AddFile(dir.Join(state.StatusDir+"/killed")))
	requireAnswer("after a kill", &Link{})
}
