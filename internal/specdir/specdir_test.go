package specdir

import (
	"slices"
	"testing"

	"nri-nvidia-driver/internal/rootfs"
	. "nri-nvidia-driver/internal/rootfs/roottest"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

func TestOnlyARivalOfTheSameKindDisplacesOurs(t *testing.T) {
	top := New(t)
	host, err := rootfs.Open(top)
	Must(t, err)
	defer host.Close()
	driver := &discover.Driver{Module: discover.Module{Control: []discover.Node{{Path: "/dev/nvidiactl", Major: 195, Minor: 255}}}}
	dir, catalog := Dir{host, "/run/cdi"}, cdi.Describe(driver, "/usr", "/hook")
	_, err = dir.Write(catalog)
	Must(t, err)
	Files{
		"run/cdi/nvidia.json": `{"cdiVersion": "9.0.0", "kind": "nvidia.com/gpu", "fromTheFuture": true}`,
		"run/cdi/other.yaml":  "kind: k8s.device-plugin.nvidia.com/gpu", "run/cdi/management.bak": "kind: management.nvidia.com/gpu",
	}.Write(t, top)
	files, err := dir.Write(catalog)
	Must(t, err)
	want := []File{{cdi.KindGPU, "/run/cdi/nvidia.json", true}, {cdi.KindManagement, "/run/cdi/nri-nvidia-driver-management.json", false}}
	if !slices.Equal(files, want) {
		t.Errorf("in force: %v", files)
	}
	Must(t, dir.Remove())
	if left := dir.List(); !slices.Equal(left, want[:1]) {
		t.Errorf("left: %v", left)
	}
}
