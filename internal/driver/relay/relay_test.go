package relay

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"syscall"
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

func TestWritableAndReadOnlyRelaysAreApart(t *testing.T) {
	for writable, want := range map[bool]string{true: "/state/sockets/rw/nvidia-mps", false: "/state/sockets/ro/nvidia-mps"} {
		if got := Dir("/state", MPS, writable); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestOnlyAWritableBindLetsTheSocketsModeChange(t *testing.T) {
	if os.Getenv("IN_USER_NAMESPACE") == "" {
		rerunInUserNamespace(t)
		return
	}
	dir := New(t, Files{"daemon/": "", "relay/ro": "", "relay/rw": ""})
	Must(t, unix.Mknod(dir+"/daemon/socket", unix.S_IFSOCK|0o600, 0))
	root, err := rootfs.Open(dir)
	Must(t, err)
	defer root.Close()
	socket := Open(root, "/daemon", "socket")
	defer socket.Close()
	for name, want := range map[string]error{"ro": unix.EROFS, "rw": nil} {
		Must(t, socket.Bind(root, "/relay/"+name, name == "rw"))
		if got := Identify(root, "/relay", name); got != socket.ID {
			t.Errorf("%s: got %v, want %v", name, got, socket.ID)
		}
		if err := os.Chmod(dir+"/relay/"+name, 0o666); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
		Must(t, root.Detach("/relay/"+name))
	}
}

func rerunInUserNamespace(t *testing.T) {
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	if coverage := flag.Lookup("test.gocoverdir").Value.String(); coverage != "" {
		child.Args = append(child.Args, "-test.gocoverdir="+coverage)
	}
	child.Env = append(os.Environ(), "IN_USER_NAMESPACE=1")
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	output, err := child.CombinedOutput()
	if child.Process == nil {
		t.Skipf("no user namespace: %v", err)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
