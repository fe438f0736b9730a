package reconcile

import (
	"testing"
	"time"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/test/fixture/hosttest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestWhatWasObservedIsWatched(t *testing.T) {
	for file, want := range map[string]bool{
		"var/run/cdi/theirs.yaml": true, "var/run/cdi/nri-nvidia-driver.json": true, "dev/char/195:0": true,
		"usr/lib64/libnew.so": true, "usr/share/glvnd/unrelated": false, "run/unrelated": false,
	} {
		cfg := config.New()
		cfg.Discover.HostRoot = New(t, hosttest.Module(), hosttest.Install(),
			Files{"var/run/cdi/theirs.yaml": "", "dev/char/": "", "run/": "", "usr/share/": ""})
		o, err := Open(cfg, plan.Daemon)
		Must(t, err)
		var seen plan.Observation
		for fresh := true; fresh; fresh = o.Changed() {
			time.Sleep(10 * time.Millisecond)
			seen.Driver = o.Driver()
			seen.Published = o.Published(Access{}, seen.Driver)
		}
		if seen.Install == nil || seen.StateErr != nil || len(seen.LackedNodes) != 4 || seen.Peer {
			t.Fatalf("got %+v", seen)
		}
		if (Files{file: "new"}).Write(t, cfg.Discover.HostRoot); o.Changed() != want {
			t.Errorf("after writing %s, want Changed to be %t", file, want)
		}
		o.Close()
	}
}
