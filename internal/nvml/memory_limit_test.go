package nvml

import (
	"fmt"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/roottest"
)

func TestBoundsAreReadAsTheToolkitReadsThem(t *testing.T) {
	for _, c := range []struct{ limit, request, want string }{
		{"2", "", "2097152 2097152"}, {"2", "1", "1048576 2097152"}, {"", "1", "1048576 18446744073709551615"}, {"0", "", "0 0 <nil>"},
		{"1", "2", "is more than"}, {"1Gi", "", `LIMIT is "1Gi"`}, {"", "-1", `REQUEST is "-1"`}, {"17592186044416", "", "whole number of MiB"},
	} {
		if got := fmt.Sprintln(parseBounds(hookcall.Memory{Limit: c.limit, Request: c.request})); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestLimitsThatNeedNoNVMLToBeRefused(t *testing.T) {
	host, err := rootfs.Open(roottest.New(t, roottest.Files{"sys/fs/cgroup/memory/": ""}))
	roottest.Must(t, err)
	defer host.Close()
	catalog := cdi.Describe(&discover.Driver{Module: discover.Module{Version: "615.1", GPUs: []discover.GPU{{UUID: "GPU-0"}, {Index: 1, UUID: "GPU-1", MIGMode: true}}}}, "/usr", "/hook")
	for gpu, want := range map[string]string{"GPU-0": "cgroups of version 2", "GPU-1": "MIG mode", "GPU-2": `<nil> this node has no GPU "GPU-2"`} {
		got := fmt.Sprintln(Limiter{Host: host}.Apply(t.Context(), catalog, "/library", hookcall.Memory{Cgroup: "/", GPUs: []string{gpu}, Limit: "1"}))
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s", gpu, got)
		}
	}
}
