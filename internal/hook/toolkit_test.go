package hook

import (
	"encoding/json"
	"testing"

	"nri-nvidia-driver/internal/linux/elffile"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestToolkitServesOnlyWithItsHookAndALibrary(t *testing.T) {
	const (
		root    = `"root": {"path": "rootfs"}`
		hook    = `"hooks": {"createContainer": [{"path": "/bin/nvidia-cdi-hook", "args": ["nvidia-cdi-hook", "update-ldcache"]}]}`
		ours    = `"hooks": {"createContainer": [{"args": ["nri-nvidia-hook", "install", "--tree", "/usr"]}]}`
		library = `"mounts": [{"destination": "/usr/lib64/libcuda.so.570.133.20"}]`
	)
	for fields, want := range map[string]bool{
		root + "," + hook + "," + library: true,
		root + "," + ours + "," + library: false,
		root + "," + hook:                 false,
		root + "," + library:              false,
		// Without a root the spec was unreadable, and the mounts alone decide.
		library: true,
	} {
		image := openImage(t, New(t), elffile.Native())
		Must(t, json.Unmarshal([]byte("{"+fields+"}"), &image.Spec))
		if got := servedByToolkit(image.Container); got != want {
			t.Errorf("%s: got %t", fields, got)
		}
	}
}
