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
		loop, node, err := Open(cfg, DryRun, nil)
		Must(t, err)
		var outcome *plan.Outcome
		for fresh := true; fresh; fresh = node.Changed() {
			time.Sleep(10 * time.Millisecond)
			outcome = loop.Reconcile(nil)
		}
		if outcome.Install == nil || !outcome.Pending(plan.PartNodes) {
			t.Fatalf("got %+v", outcome)
		}
		if (Files{file: "new"}).Write(t, cfg.Discover.HostRoot); node.Changed() != want {
			t.Errorf("after writing %s, want Changed to be %t", file, want)
		}
		node.Close()
	}
}
