package state

import (
	"io"
	"net"
	"testing"

	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/linux/rootfs"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestListenerRepairsItsSocketAndClearsThoseOfTheDead(t *testing.T) {
	host, err := rootfs.Open(t.TempDir())
	Must(t, err)
	defer host.Close()
	dir := Dir{Host: host, Path: "/state"}
	start := func(answer string) *Listener {
		l := &Listener{Dir: dir, Name: StatusDir, Answer: func(conn net.Conn) { _, _ = io.WriteString(conn, answer) }}
		Must(t, l.Keep())
		return l
	}
	living, killed := start("living"), start("killed")
	killed.listener.Close()
	Must(t, host.Remove(living.socket))
	Must(t, living.Keep())
	sockets, err := dir.Sockets(StatusDir)
	if Must(t, err); len(sockets) != 1 {
		t.Fatalf("there are %v", sockets)
	}
	conn, err := hostsocket.Socket{Host: host, Path: sockets[0]}.Dial()
	Must(t, err)
	defer conn.Close()
	if answer, _ := io.ReadAll(conn); string(answer) != "living" {
		t.Errorf("got %q", answer)
	}
	living.Close()
	if left, _ := dir.Sockets(StatusDir); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}
