package container

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/test/fixture/roottest"
)

func open(t *testing.T, dir, config string) *Container {
	bundle := roottest.New(t, roottest.Files{"config.json": fmt.Sprintf(`{"root": {"path": %q}%s}`, dir, config)})
	c, err := Open("-", strings.NewReader(fmt.Sprintf(`{"bundle": %q}`, bundle)))
	roottest.Must(t, err)
	t.Cleanup(c.WithVolumes.Close)
	return c
}

func TestRootIsFoundWithoutTheStateWhereRuncStartsUs(t *testing.T) {
	bundle := roottest.New(t, roottest.Files{"config.json": `{"root": {"path": "rootfs"}}`, "rootfs/marker": ""})
	t.Chdir(bundle + "/rootfs")
	c, err := Open("", strings.NewReader(""))
	roottest.Must(t, err)
	defer c.WithVolumes.Close()
	if !c.HasFile("/marker") {
		t.Error("it opened another directory")
	}
}

func TestBundleWithoutAContainersRootIsRefused(t *testing.T) {
	for config, want := range map[string]string{`{}`: "names no root", `{"root": {"path": "/"}}`: "the host's root", `{`: "unexpected EOF"} {
		bundle := roottest.New(t, roottest.Files{"config.json": config})
		roottest.Files{"state.json": fmt.Sprintf(`{"bundle": %q}`, bundle)}.Write(t, bundle)
		_, err := Open(bundle+"/state.json", nil)
		roottest.WantError(t, err, want)
	}
}

func TestEnvPathsAreAbsoluteCleanAndBounded(t *testing.T) {
	c := open(t, t.TempDir(), `, "process": {"env": ["A=/first", "A=/a/../b:relative:/c#d:/e/", "B=`+strings.Repeat(":", maxEnvPaths)+`"]}`)
	if got := c.EnvPaths("A"); !slices.Equal(got, []string{"/b", "/e"}) {
		t.Errorf("got %v", got)
	}
	c.EnvPaths("B")
	roottest.WantError(t, c.OverLimit, "B is over the limit of 4096 paths")
}

func TestMemoryLimitLowersTheOtherLimits(t *testing.T) {
	c := open(t, t.TempDir(), `, "linux": {"resources": {"memory": {"limit": 39845888}}}`)
	if got := c.CacheLimit(); got != ldcache.MaxSize/2 {
		t.Errorf("with 38 MiB the cache may have %d bytes", got)
	}
}

func TestEditableFileInheritsWritePermissions(t *testing.T) {
	dir := roottest.New(t, roottest.Files{"shared/": ""})
	roottest.Must(t, os.Chmod(dir+"/shared", 0o775))
	open(t, dir, "").WriteEditable("/shared/new/file", nil)
	for name, want := range map[string]fs.FileMode{"/shared/new": 0o775, "/shared/new/file": 0o664} {
		info, err := os.Stat(dir + name)
		roottest.Must(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has mode %v, want %v", name, info.Mode(), want)
		}
	}
}
