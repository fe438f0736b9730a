package hostsocket

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/test/fixture/roottest"
)

func TestDialFollowsAbsoluteLinksAndLongPaths(t *testing.T) {
	t.Chdir(t.TempDir())
	listener, err := net.Listen("unix", "socket")
	roottest.Must(t, err)
	defer listener.Close()
	long := strings.Repeat("x", 200)
	roottest.Must(t, os.Symlink("/socket", long))
	root, err := rootfs.Open(".")
	roottest.Must(t, err)
	defer root.Close()
	conn, err := (Socket{root, long}).Dial()
	roottest.Must(t, err)
	conn.Close()
	if _, err := (Socket{root, "/missing"}).Dial(); !errors.Is(err, fs.ErrNotExist) || strings.Contains(err.Error(), "/proc") {
		t.Errorf("got %v", err)
	}
}
