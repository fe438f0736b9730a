package presence

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/test/fixture/elftest"
	"nri-nvidia-driver/test/fixture/roottest"
)

func statLine(name string, ticks int) string {
	return fmt.Sprintf("7 (%s) S 2 0 0 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 %d 0 0\n", name, ticks)
}

func hostWith(t *testing.T, files roottest.Files) Host {
	root, err := rootfs.Open(roottest.New(t, files))
	roottest.Must(t, err)
	t.Cleanup(root.Close)
	return Host{root}
}

func TestInspect(t *testing.T) {
	mount := func(point string) string { return "1 0 0:1 / " + point + " ro - tmpfs tmpfs rw\n" }
	library := string(elftest.Library{SONAME: "libcuda.so.1"}.Bytes())
	cache := string(ldcache.Marshal([]ldcache.Entry{{Name: "libcuda.so.1", Path: "/cached/libcuda.so.1"}}))
	for name, c := range map[string]struct {
		files             map[string]string
		libraryPath, want string
	}{
		"nothing":                {want: "false <nil>"},
		"our mount":              {files: map[string]string{"mountinfo": "1 0 0:1 /usr /usr/lib/nri-nvidia-driver ro - tmpfs nri-nvidia-driver rw\n"}, want: "true <nil>"},
		"a volume in its place":  {files: map[string]string{"mountinfo": mount("/usr/lib/nri-nvidia-driver")}, want: "false <nil>"},
		"an empty file":          {files: map[string]string{"root/usr/lib64/libcuda.so.1": "", "root/usr/lib64/libcuda.so.2.0": ""}, want: "false <nil>"},
		"an empty mount":         {files: map[string]string{"mountinfo": mount("/usr/lib64/libcuda.so.1"), "root/usr/lib64/libcuda.so.1": ""}, want: "false <nil>"},
		"a link to the stub":     {files: map[string]string{"root/stubs/libcuda.so": library, "root/usr/lib64/libcuda.so.1": "-> /stubs/libcuda.so"}, want: "false <nil>"},
		"a copy with no version": {files: map[string]string{"root/usr/lib64/libcuda.so.1": library}, want: "false it has a library"},
		"the toolkit's mount":    {files: map[string]string{"mountinfo": mount("/usr/lib/any/libcuda.so.2.0"), "root/usr/lib/any/libcuda.so.2.0": library}, want: "true <nil>"},
		"a view of the host":     {files: map[string]string{"mountinfo": mount("/run/nvidia/driver/usr/lib64/libcuda.so.2.0")}, want: "false <nil>"},
		"GKE's mount":            {files: map[string]string{"root/usr/local/nvidia/lib64/libnvidia-ml.so.2.0": library}, want: "true <nil>"},
		"another version":        {files: map[string]string{"root/usr/lib64/libcuda.so.1.0": library, "root/usr/lib64/libcuda.so.1": "-> libcuda.so.1.0"}, want: "false <nil>"},
		"a newer version":        {files: map[string]string{"root/usr/lib64/libcuda.so.3.0": library, "root/usr/lib64/libcuda.so.1": "-> libcuda.so.3.0"}, want: "may work"},
		"Debian's links":         {files: map[string]string{"root/current/libcuda.so.2.0": library, "root/usr/lib/libcuda.so.1": "-> /current/libcuda.so.2.0"}, want: "true <nil>"},
		"CUDA's stub":            {files: map[string]string{"root/stubs/libcuda.so.1": library}, libraryPath: "/stubs/", want: "false <nil>"},
		"an open GPU":            {files: map[string]string{"root/proc/9/cgroup": "id", "root/proc/9/fd/5": "-> /host/dev/nvidia1"}, want: "true <nil>"},
		"another's open GPU":     {files: map[string]string{"root/proc/9/cgroup": "other", "root/proc/9/fd/5": "-> /dev/nvidia1"}, want: "false <nil>"},
		"in the cache":           {files: map[string]string{"root/etc/ld.so.cache": cache, "root/cached/libcuda.so.2.0": library}, want: "true <nil>"},
		"on the library path":    {files: map[string]string{"root/own/libcuda.so.2.0": library}, libraryPath: "/file:/own", want: "true <nil>"},
		"outside its root":       {files: map[string]string{"own/libcuda.so.2.0": library}, libraryPath: "../own", want: "false <nil>"},
		"too many directories":   {libraryPath: strings.Repeat("/a:", maxLibraryDirs), want: "over the limit"},
		"another process":        {files: map[string]string{"cgroup": "0::/other\n"}, want: "not this container's"},
	} {
		files := map[string]string{"/proc/7/cgroup": "0::/pods/id\n", "/proc/7/stat": statLine("a) b (c", 1), "/proc/7/mountinfo": "", "/proc/7/root/file": ""}
		for file, content := range c.files {
			files["/proc/7/"+file] = content
		}
		found, err := hostWith(t, files).Inspect(Target{ID: "id", PID: 7, Version: "2.0", LibraryPath: c.libraryPath})
		if got := fmt.Sprint(found.HasDriver, " ", err); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestVolumeThatMayHoldTheDriverLeavesADoubt(t *testing.T) {
	host := hostWith(t, roottest.Files{"/proc/7/cgroup": "id", "/proc/7/stat": statLine("sh", 1), "/proc/7/mountinfo": "", "/proc/7/root/": ""})
	for _, c := range []struct {
		mountPoint, source string
		want               error
	}{
		{"/volume", "/state", errInVolume},
		{"/volume", "/", errInVolume},
		{"/volume", "/run/nvidia", errInVolume},
		{"/volume", "/state/generations/1", errInVolume},
		{"/volume", "/var/run", errInVolume},
		{"/volume", "/var/run/nvidia/driver/usr", errInVolume},
		{"/volume", "/opt/libcuda.so.2.0", errInVolume},
		{"/opt/libnvidia-ml.so.1", "/file", errInVolume},
		{"/volume", "/statement", nil},
		{"/volume", "/run/nvidia/other", nil},
		{"/volume", "/opt/libcudart.so.12", nil},
		{"/state", "/data", nil},
	} {
		found, err := host.Inspect(Target{
			ID: "id", PID: 7, Volumes: map[string]string{c.mountPoint: c.source}, DriverPaths: []string{"/state", "/run/nvidia/driver"},
		})
		if found.HasDriver || !errors.Is(err, c.want) {
			t.Errorf("%s at %s: got %t, %v", c.source, c.mountPoint, found.HasDriver, err)
		}
	}
}

func TestHookErrorIsReadOnlyWhereTheHookWasOptional(t *testing.T) {
	host := hostWith(t, roottest.Files{
		"/proc/7/cgroup": "id", "/proc/7/stat": statLine("sh", 1), "/proc/7/mountinfo": "", "/proc/7/root" + layout.HookErrorFile: "disk full\n",
	})
	for optional, want := range map[bool]string{true: "disk full", false: ""} {
		if found, err := host.Inspect(Target{ID: "id", PID: 7, Optional: optional}); found.HookError != want || err != nil {
			t.Errorf("optional %t: got %+v, %v", optional, found, err)
		}
	}
}

func FuzzParseStat(f *testing.F) {
	f.Add("sh", uint16(5))
	f.Add(") S 1 1 1 1 1 2097152 (\n", uint16(9))
	f.Fuzz(func(t *testing.T, name string, ticks uint16) {
		_, _ = parseStart(name)
		if got, err := parseStart(statLine(name, int(ticks))); got != time.Duration(ticks)*tick || err != nil {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}
