package specdir

import (
	"fmt"
	"slices"
	"testing"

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

func TestOursTellTheTreeThatTheyMount(t *testing.T) {
	dir := openDir(t, nil)
	Must(t, dir.Write(cdi.KindGPU, []byte(`{"containerEdits": {"hooks": [{"args": ["nri-nvidia-hook", "install", "--tree", "/state/usr"]}]}}`)))
	Must(t, dir.Write(cdi.KindManagement, []byte(`{"containerEdits": {"hooks": [null]}}`)))
	files, err := dir.Ours(func(string) {})
	if err != nil || len(files) != 2 || files[0].Tree != "/state/usr" || files[1].Tree != "" {
		t.Errorf("got %+v, %v", files, err)
	}
	Must(t, dir.Remove(cdi.KindGPU))
	if files, _ := dir.Ours(func(string) {}); len(files) != 1 || files[0].Kind != cdi.KindManagement {
		t.Errorf("left: %+v", files)
	}
}

func TestOutlineHasNamesAndNumbers(t *testing.T) {
	got := OutlineOf([]byte(`{
		"containerEdits": {"hooks": [{"args": ["nri-nvidia-hook", "install", "--tree", "/usr"]}], "deviceNodes": [{"path": "/ctl", "major": 1, "minor": 2}]},
		"devices": [{"name": "0", "containerEdits": {"deviceNodes": [null, {"path": "/gpu", "major": 3}]}}]}`))
	if want := "{/usr [0] map[/ctl:{1 2}] map[/gpu:{3 0}]}"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestFailedWriteNamesTheFix(t *testing.T) {
	dir := openDir(t, Files{"run/cdi": "a file"})
	if err := dir.Write(cdi.KindGPU, []byte("{}")); err == nil || problem.Of(err).Fix != dir.Fix() {
		t.Errorf("got %v", err)
	}
}
