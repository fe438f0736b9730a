package relay

import (
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestOnlyASocketOrPipeThatNoLinkLeadsToIsOpened(t *testing.T) {
	dir := New(t, Files{"daemon/file": "", "daemon/link": "-> socket", "linked": "-> daemon"})
	Must(t, unix.Mknod(dir+"/daemon/socket", unix.S_IFSOCK|0o600, 0))
	Must(t, unix.Mkfifo(dir+"/daemon/pipe", 0o600))
	root, err := rootfs.Open(dir)
	Must(t, err)
	defer root.Close()
	for place, want := range map[[2]string]bool{
		{"/daemon", "socket"}: true, {"/daemon", "pipe"}: true,
		{"/daemon", "file"}: false, {"/daemon", "link"}: false, {"/daemon", "absent"}: false, {"/linked", "socket"}: false,
	} {
		if got := Identify(root, place[0], place[1]) != (rootfs.FileID{}); got != want {
			t.Errorf("%v: got %t", place, got)
		}
	}
}
