package specdir

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	cdilib "tags.cncf.io/container-device-interface/pkg/cdi"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/cdi"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func openDir(t *testing.T, files Files) Dir {
	host, err := rootfs.Open(New(t, files))
	Must(t, err)
	t.Cleanup(host.Close)
	return Dir{host, "/run/cdi"}
}

func TestOnlySpecsOfOurKindsAreForeignAndEveryCandidateIsWatched(t *testing.T) {
	dir := openDir(t, Files{
		"run/cdi/nvidia.json":            `{"cdiVersion": "9.0.0", "kind": "nvidia.com/gpu", "fromTheFuture": true}`,
		"run/cdi/other.yaml":             "kind: k8s.device-plugin.nvidia.com/gpu",
		"run/cdi/empty.yaml":             "",
		"run/cdi/management.bak":         "kind: management.nvidia.com/gpu",
		"run/cdi/nri-nvidia-driver.json": `{"kind": "nvidia.com/gpu"}`,
		"etc/cdi/management.yaml":        "kind: management.nvidia.com/gpu",
	})
	var watched, found []string
	files, err := dir.Foreign(func(file string) { watched = append(watched, file) })
	Must(t, err)
	for _, file := range files {
		found = append(found, fmt.Sprint(file.Kind, " ", file.Path))
	}
	want := []string{"nvidia.com/gpu /run/cdi/nvidia.json", "management.nvidia.com/gpu /etc/cdi/management.yaml"}
	if !slices.Equal(found, want) || !slices.Contains(watched, "/run/cdi/empty.yaml") {
		t.Errorf("found %q, watching %q", found, watched)
	}
}

func TestOursAreWrittenReadAndRemoved(t *testing.T) {
	dir := openDir(t, nil)
	Must(t, errors.Join(dir.Write(cdi.KindGPU, []byte("a")), dir.Write(cdi.KindManagement, []byte("b")), dir.Write(cdi.KindGPU, nil)))
	if files, err := dir.Ours(func(string) {}); len(files) != 1 || files[0].Kind != cdi.KindManagement || string(files[0].Content) != "b" {
		t.Errorf("left: %+v, %v", files, err)
	}
}

func TestRuntimeDirsAreTheLibrarys(t *testing.T) {
	if !slices.Equal(runtimeDirs, cdilib.DefaultSpecDirs) {
		t.Errorf("the library has %v", cdilib.DefaultSpecDirs)
	}
}

func TestFailedWriteNamesTheFix(t *testing.T) {
	dir := openDir(t, Files{"run/cdi": "a file"})
	if err := dir.Write(cdi.KindGPU, []byte("{}")); err == nil || problem.Of(err).Fix != dir.Fix() {
		t.Errorf("got %v", err)
	}
}
