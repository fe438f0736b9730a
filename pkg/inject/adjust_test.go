package inject

import (
	"slices"
	"testing"

	"github.com/containerd/nri/pkg/api"
)

func TestOnlyAStaleOrTightCopyOfTheHostsNodeIsReplaced(t *testing.T) {
	tight, root := &api.OptionalFileMode{Value: 0o660}, &api.OptionalUInt32{}
	for what, c := range map[string]struct {
		have     *api.LinuxDevice
		replaced bool
	}{
		"an earlier load's major":  {&api.LinuxDevice{Path: "/dev/gdrdrv", Type: "c", Major: 509}, true},
		"the host's tight mode":    {&api.LinuxDevice{Path: "/dev/ctl", Type: "c", Major: 195, Minor: 255, FileMode: tight, Uid: root, Gid: root}, true},
		"a plugin's tight mode":    {&api.LinuxDevice{Path: "/dev/ctl", Type: "c", Major: 195, Minor: 255, FileMode: tight}, false},
		"/dev/null":                {&api.LinuxDevice{Path: "/dev/gdrdrv", Type: "c", Major: 1, Minor: 3}, false},
		"a proxy of a fixed major": {&api.LinuxDevice{Path: "/dev/ctl", Type: "c", Major: 509, Minor: 255}, false},
	} {
		pod, container := build("holds:0", "env:NVIDIA_GDRCOPY=enabled")
		container.Linux.Devices = append(container.Linux.Devices, c.have)
		got := added(Decide(policy, serving, pod, container))
		if slices.Contains(got, c.have.GetPath()[len("/dev/"):]) != c.replaced || len(got) == 0 {
			t.Errorf("with %s it gets %v", what, got)
		}
	}
}
