package rootfs

import (
	"errors"
	"io/fs"
	"os"
	"testing"

	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestSweepSeesWhatTheRootDoes(t *testing.T) {
	root, dir := open(t, Files{"a/file": "", "etc/passwd": ""})
	for link, target := range map[string]string{"a/in": "/etc/passwd", "a/up": "../../..", "a/loop": "loop", "b": "/a"} {
		Must(t, os.Symlink(target, dir+"/"+link))
	}
	sweep := root.Sweep()
	defer sweep.Close()
	same := func(a *Info, aErr error, b *Info, bErr error) bool {
		if aErr != nil || bErr != nil {
			return aErr != nil && bErr != nil && errors.Is(aErr, fs.ErrNotExist) == errors.Is(bErr, fs.ErrNotExist)
		}
		return a.ID() == b.ID() && a.Mnt_id == b.Mnt_id
	}
	names := []string{"", ".", "..", "a", "b", "file", "in", "up", "loop", "absent"}
	for _, first := range names {
		for _, second := range names {
			for _, file := range []string{first, first + "/" + second, "/b/" + first + "/" + second} {
				want, wantErr := root.Stat(file)
				if got, err := sweep.Stat(file); !same(got, err, want, wantErr) {
					t.Errorf("Stat(%q): got %v, want %v", file, err, wantErr)
				}
				want, wantErr = root.Lstat(file)
				if got, err := sweep.Lstat(file); !same(got, err, want, wantErr) {
					t.Errorf("Lstat(%q): got %v, want %v", file, err, wantErr)
				}
			}
		}
	}
	for target, want := range map[string]bool{"/etc/passwd": true, "/etc/pass": false, "/etc/passwd-": false} {
		if got, err := sweep.LinksTo("/b/in", target); got != want || err != nil {
			t.Errorf("%s: got %t, %v", target, got, err)
		}
	}
}
