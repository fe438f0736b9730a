package watch

import (
	"testing"
	"time"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/test/fixture/roottest"
)

func TestOnlyWhatWasLookedAtCounts(t *testing.T) {
	for change, want := range map[string]bool{"dir/new": true, "absent": true, "kernel/file": true, "kernel/list/new": true, "other/new": false} {
		dir := roottest.New(t, roottest.Files{"dir/": "", "other/": "", "kernel/file": "old", "kernel/list/": ""})
		root, err := rootfs.Open(dir)
		roottest.Must(t, err)
		time.Sleep(2 * clockTick)
		set := New(root)
		set.Path("/dir")
		set.Path("/absent")
		set.KernelFile("/kernel/file")
		set.KernelDir("/kernel/list")
		roottest.Files{change: "new"}.Write(t, dir)
		if got := set.Changed(); got != want {
			t.Errorf("after writing %s, Changed is %t", change, got)
		}
		root.Close()
	}
}
