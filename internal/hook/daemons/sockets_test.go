package daemons

import (
	"encoding/json"
	"os"
	"testing"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/rootfs"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func open(t *testing.T, dir string, env ...string) *container.Container {
	root, err := rootfs.Open(dir)
	Must(t, err)
	t.Cleanup(root.Close)
	var spec container.Spec
	spec.Process.Env = env
	return container.New(root, elffile.Native(), spec)
}

func TestSocketsAreWritableOnlyForWhoCannotAbuseThat(t *testing.T) {
	sockets := map[string]*relay.Socket{"socket": {UID: 143}}
	for process, want := range map[string]bool{
		`{"capabilities": {"bounding": ["CAP_SYS_ADMIN"]}}`:                                              true,
		`{"user": {"uid": 1000}, "noNewPrivileges": true}`:                                               true,
		`{"user": {"uid": 1000}}`:                                                                        false,
		`{"user": {"uid": 143}, "noNewPrivileges": true}`:                                                false,
		`{"user": {"uid": 0}, "noNewPrivileges": true}`:                                                  false,
		`{"user": {"uid": 1000}, "noNewPrivileges": true, "capabilities": {"bounding": ["CAP_FOWNER"]}}`: false,
	} {
		var c container.Container
		Must(t, json.Unmarshal([]byte(process), &c.Spec.Process))
		if got := allowsWritableSockets(&c, sockets); got != want {
			t.Errorf("%s: got %t", process, got)
		}
	}
}

// A file is in the way of the mount point, so nothing is mounted.
func TestMPSDirectoryGetsLinksAndIsOpenToAll(t *testing.T) {
	stateDir, image := New(t), New(t, Files{layout.SocketDir: "a file"})
	Must(t, os.MkdirAll(relay.Dir(stateDir, relay.MPS, false), 0o755))
	ShareSockets(open(t, image), stateDir, relay.MPS, New(t))
	if target, _ := os.Readlink(image + relay.MPSDir + "/control"); target != layout.SocketDir+"/nvidia-mps/control" {
		t.Errorf("control leads to %q", target)
	}
	info, err := os.Stat(image + relay.MPSDir)
	Must(t, err)
	if info.Mode().Perm() != 0o777 {
		t.Errorf("the mode is %v", info.Mode())
	}
}

func TestWhatTheHostLacksLeavesNoTrace(t *testing.T) {
	image := New(t)
	ShareSockets(open(t, image), New(t), relay.Persistenced, New(t))
	ShareReadOnly(open(t, image), "/run/udev", New(t)+"/absent")
	if entries, _ := os.ReadDir(image); len(entries) != 0 {
		t.Errorf("the image has %v", entries)
	}
}
