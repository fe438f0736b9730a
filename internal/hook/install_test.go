package hook

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/hook/ldso"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/test/fixture/elftest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

const hostVersion = "570.133.20"

var published = Files{
	"bin/nvidia-smi": "", "lib64/libcuda.so." + hostVersion: "", "lib64/libcuda.so.1": "-> libcuda.so." + hostVersion,
	"lib64/libcuda.so": "-> libcuda.so." + hostVersion, "lib64/libnvidia-tls.so." + hostVersion: "", "share/OpenCL/vendors/nvidia.icd": "libnvidia-opencl.so.1",
}

func lib(soname string) string { return string(elftest.Library{SONAME: soname}.Bytes()) }

type testImage struct{ *container.Container }

func openImage(tb testing.TB, dir string, machine elffile.Machine) testImage {
	root, err := rootfs.Open(dir)
	Must(tb, err)
	tb.Cleanup(root.Close)
	return testImage{container.New(root, machine, container.Spec{})}
}

// install is all that the command does once the tree is mounted.
func (i testImage) install(hostTree, compatFor string) error {
	published := readTree(hostTree, i.Machine)
	sets, err := published.libraries()
	if err == nil {
		err = prepare(i.Container, published, sets, compatFor)
	}
	if err != nil {
		i.Undo()
		return err
	}
	return i.Commit()
}

// wantFiles compares files and links with their description. An empty one stands for no file.
func wantFiles(t *testing.T, image string, want Files) {
	t.Helper()
	for name, content := range want {
		got, _ := os.ReadFile(image + "/" + name)
		if target, err := os.Readlink(image + "/" + name); err == nil {
			got = []byte("-> " + target)
		}
		if string(got) != content {
			t.Errorf("%s is %q, want %q", name, got, content)
		}
	}
}

func installDefault(tb testing.TB, image string) error {
	return openImage(tb, image, elffile.Native()).install(New(tb, published), hostVersion)
}

func readCache(t *testing.T, image string) []ldcache.Entry {
	content, err := os.ReadFile(image + ldcache.Path)
	Must(t, err)
	cache, err := ldcache.Parse(content)
	Must(t, err)
	return slices.Collect(cache.All())
}

// winners returns the file that the loader would take for each name.
func winners(t *testing.T, image string) map[string]string {
	files := map[string]string{}
	for _, entry := range slices.Backward(readCache(t, image)) {
		files[entry.Name] = entry.Path
	}
	return files
}

func TestCacheHasTheDriverThenTheImagesEntriesThenItsDirectories(t *testing.T) {
	native := ldcache.Flags(elffile.Native())
	had := []ldcache.Entry{
		{Name: "libcuda.so.1", Path: "/shipped/libcuda.so.1", Flags: native},
		{Name: "libdcgm.so.4", Path: "/gone/libdcgm.so.4", Flags: native},
		{Name: "libz.so.1", Path: "/usr/lib32/libz.so.1", Flags: 3},
	}
	image := New(t, Files{
		"etc/ld.so.cache": string(ldcache.Marshal(had)), "etc/ld.so.conf": "# comment\r\ninclude ld.so.conf.d/*.conf ld.so.conf\r\n", "etc/ld.so.conf.d/app.conf": "  /opt/app/ # ours\n",
		"opt/app/libapp.so.1.2": lib("libapp.so.1"), "opt/app/libdcgm.so.4": lib("libdcgm.so.4"), "opt/app/libc.so": "GROUP ( libc.so.6 )",
		"usr/lib/libz.so.1.3": lib("libz.so.1"), "usr/lib/libz.so.1": "-> libz.so.1.3", "usr/lib/libz.so": "-> libz.so.1",
		"usr/lib/libarm.so.1": string(elftest.Library{SONAME: "libarm.so.1", Machine: 40}.Bytes()),
	})
	Must(t, installDefault(t, image))
	once := readCache(t, image)
	got := winners(t, image)
	for name, want := range map[string]string{
		"libcuda.so.1": "/usr/lib/nri-nvidia-driver/lib64/libcuda.so.1", "libnvidia-tls.so." + hostVersion: "/usr/lib/nri-nvidia-driver/lib64/libnvidia-tls.so." + hostVersion,
		"libdcgm.so.4": "/gone/libdcgm.so.4", "libapp.so.1": "/opt/app/libapp.so.1.2", "libz.so": "/usr/lib/libz.so", "libc.so": "", "libarm.so.1": "",
	} {
		if got[name] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
	}
	for _, entry := range append(had, ldcache.Entry{Name: "libz.so.1", Path: "/usr/lib/libz.so.1", Flags: native}) {
		if !slices.Contains(once, entry) {
			t.Errorf("the cache lacks %+v", entry)
		}
	}
	Must(t, installDefault(t, image))
	if twice := readCache(t, image); !slices.Equal(once, twice) {
		t.Errorf("a second run changed %v to %v", once, twice)
	}
}

func TestEachDistributionsDefaultDirectoriesGetTheirOwnWordSize(t *testing.T) {
	libc := func(machine elffile.Machine) string {
		return string(elftest.Library{Machine: machine, SONAME: "libc.so.6"}.Bytes())
	}
	tree := New(t, published, Files{"lib32/libcuda.so." + hostVersion: "", "lib32/libcuda.so.1": "-> libcuda.so." + hostVersion})
	for name, c := range map[string]struct {
		links        Files
		wide, narrow string
	}{
		"Debian":  {Files{"usr/lib64/": ""}, "/usr/lib/x86_64-linux-gnu", "/usr/lib/i386-linux-gnu"},
		"Red Hat": {Files{"lib": "-> usr/lib", "lib64": "-> usr/lib64"}, "/usr/lib64", "/usr/lib"},
		"Arch":    {Files{"lib": "-> usr/lib", "lib64": "-> usr/lib", "usr/lib64": "-> lib"}, "/usr/lib", "/usr/lib32"},
	} {
		dir := New(t, c.links, Files{c.wide + "/libc.so.6": libc(elffile.AMD64), c.narrow + "/libc.so.6": libc(elffile.I386)})
		image := openImage(t, dir, elffile.AMD64)
		image.Spec.Process.Env = []string{"LD_LIBRARY_PATH=" + c.narrow + ":" + c.wide}
		Must(t, image.install(tree, ""))
		for libDir, want := range map[string]string{c.wide: "lib64", c.narrow: "lib32"} {
			if target, _ := os.Readlink(dir + libDir + "/libcuda.so.1"); target != "/usr/lib/nri-nvidia-driver/"+want+"/libcuda.so.1" {
				t.Errorf("%s: %s leads to %q", name, libDir, target)
			}
		}
	}
}

func TestNamedDirectoryWithCUDAsRuntimeIsNoCompatSet(t *testing.T) {
	dir := New(t, Files{"opt/libcuda.so.590.44": lib("libcuda.so.1"), "opt/libcuda.so.1": "-> libcuda.so.590.44", "opt/libcudart.so.13": lib("libcudart.so.13")})
	image := openImage(t, dir, elffile.Native())
	image.Spec.Process.Env = []string{"LD_LIBRARY_PATH=/opt"}
	Must(t, image.install(New(t, published), hostVersion))
	if got := winners(t, dir)["libcudart.so.13"]; got != "" {
		t.Errorf("the cache has %s", got)
	}
}

func TestNamedDirectoryGetsEachOfEGLsPlatforms(t *testing.T) {
	const dir = "share/egl/egl_external_platform.d/"
	image := openImage(t, New(t), elffile.Native())
	image.Spec.Process.Env = []string{"__EGL_EXTERNAL_PLATFORM_CONFIG_DIRS=/opt/platforms"}
	Must(t, image.install(New(t, published, Files{
		dir + "10_nvidia_wayland.json": `{"ICD": {"library_path": "libnvidia-egl-wayland.so.1"}}`,
		dir + "15_nvidia_gbm.json":     `{"ICD": {"library_path": "libnvidia-egl-gbm.so.1"}}`,
	}), ""))
	if got := image.List("/opt/platforms"); len(got) != 2 {
		t.Errorf("got %v", got)
	}
}

func TestDirectoryIsCountedOnceHoweverOftenItIsRead(t *testing.T) {
	const files = 3000
	crowded := Files{"lib": "-> usr/lib"}
	for i := range files {
		crowded[fmt.Sprint("usr/lib/", i)] = ""
	}
	for share, want := range map[float64]string{1.2: "", 0.8: "over the limit of 2399 entries"} {
		c := openImage(t, New(t, crowded), elffile.Native())
		c.Spec.Linux.Resources.Memory.Limit = 12<<20 + int64((128<<20-12<<20)*share*files/container.MaxEntries)
		if err := c.ExplainLimit(c.install(New(t, published), "")); want == "" {
			Must(t, err)
		} else {
			WantError(t, err, want, "raise the container's memory limit")
		}
	}
}

func TestInstallThatGivesUpLeavesTheImageAsItWas(t *testing.T) {
	icd := func(library string) string { return `{"ICD": {"library_path": "` + library + `"}}` }
	tree := New(t, published, Files{
		"share/vulkan/icd.d/nvidia_icd.json": icd("libGLX_nvidia.so.0"), "lib64/libGLX_nvidia.so.0": "-> libGLX_nvidia.so." + hostVersion,
	})
	dir := New(t, Files{
		"etc/vulkan/icd.d/nvidia_icd.json": "-> /usr/share/vulkan/icd.d/nvidia_icd.json", "usr/share/vulkan/icd.d/nvidia_icd.json": icd("/opt/libGLX_nvidia.so.0"),
		"usr/lib64/libcuda.so.1": lib("libcuda.so.1"), "usr/bin/nvidia-smi": "shipped", "etc/ld.so.conf": strings.Repeat("/a\n", 5000),
	})
	state := func() (all []string) {
		Must(t, filepath.WalkDir(dir, func(file string, _ fs.DirEntry, err error) error {
			content, _ := os.ReadFile(file)
			target, _ := os.Readlink(file)
			all = append(all, fmt.Sprintf("%s %s %x", file, target, sha256.Sum256(content)))
			return err
		}))
		return all
	}
	before := state()
	WantError(t, openImage(t, dir, elffile.Native()).install(tree, ""), "over the limit")
	late := openImage(t, dir, elffile.Native())
	late.Deadline = time.Now()
	WantError(t, late.install(tree, ""), "over the limit of 15s")
	if after := state(); !slices.Equal(before, after) {
		t.Errorf("it was\n%s\nand is\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
}

func TestCompatLinkCannotLeaveTheRoot(t *testing.T) {
	outside := New(t, Files{"compat/libcuda.so.999.1": lib("libcuda.so.1")})
	image := New(t, Files{"usr/local/cuda": "-> " + outside})
	Must(t, installDefault(t, image))
	if got := winners(t, image)["libcuda.so.1"]; !strings.HasPrefix(got, "/usr/lib/nri-nvidia-driver/") {
		t.Errorf("libcuda is %s", got)
	}
}

func FuzzImageConfiguration(f *testing.F) {
	f.Add("include /etc/ld.so.conf.d/*.conf\n/usr/lib=libc6\nhwcap 0 x\n", "include ../ld.so.conf [\n/opt/../lib", `{"Driver": [570]}`)
	tree := New(f, published)
	f.Fuzz(func(t *testing.T, main, included, note string) {
		image := New(t, Files{
			"etc/ld.so.conf": " " + main, "etc/ld.so.conf.d/a.conf": " " + included,
			"usr/local/cuda/compat/libcuda.so.590.44": string(elftest.Library{SONAME: "libcuda.so.1", CompatNote: note}.Bytes()),
		})
		if err := openImage(t, image, elffile.Native()).install(tree, hostVersion); err != nil {
			WantError(t, err, "over the limit")
		} else if winners(t, image)["libcuda.so.1"] == "" {
			t.Error("the cache lacks the driver")
		}
	})
}

func FuzzManifestsAndVariables(f *testing.F) {
	f.Add(`{"ICD": {"library_path": "/x/libGLX_nvidia.so.0"}}`, "/usr/share/vulkan/icd.d/nvidia_icd.json:/opt")
	f.Add(`{"layers": [{"library_path": "libGLX_nvidia.so.0"}]}`, "/../etc/vulkan/icd.d")
	f.Add("", "/etc/\x00")
	const ours = `{"ICD": {"library_path": "libGLX_nvidia.so.0"}}`
	tree := New(f, published, Files{"share/vulkan/icd.d/nvidia_icd.json": ours, "lib64/libGLX_nvidia.so.0": "-> libGLX_nvidia.so." + hostVersion})
	f.Fuzz(func(t *testing.T, shipped, paths string) {
		outside := New(t, Files{"image/usr/share/vulkan/icd.d/own.json": " " + shipped})
		c := openImage(t, outside+"/image", elffile.Native())
		for _, variable := range []string{"VK_DRIVER_FILES", "XDG_CONFIG_DIRS", "LD_LIBRARY_PATH"} {
			c.Spec.Process.Env = append(c.Spec.Process.Env, variable+"="+paths)
		}
		if err := c.install(tree, hostVersion); err != nil {
			WantError(t, err, "over the limit")
		}
		if entries, _ := os.ReadDir(outside); len(entries) != 1 {
			t.Errorf("beside the image are %v", entries)
		}
	})
}

func BenchmarkInstallWithNoCache(b *testing.B) {
	tree := New(b, published)
	for _, count := range []int{900, 9000} {
		files := Files{}
		for i := range count {
			files[fmt.Sprint("usr/lib/lib", i, ".so.1")] = lib(fmt.Sprint("lib", i, ".so.1"))
		}
		image := New(b, files)
		b.Run(fmt.Sprint("libraries=", count), func(b *testing.B) {
			for b.Loop() {
				Must(b, os.RemoveAll(image+ldcache.Path))
				Must(b, openImage(b, image, elffile.Native()).install(tree, hostVersion))
			}
		})
	}
}

func TestCompatLibrariesTakeTheHostsPlaceOnEveryRoute(t *testing.T) {
	const compat = ldso.DefaultCompatDir + "/libcuda.so"
	image := New(t, Files{compat + ".590.44": lib("libcuda.so.1"), compat + ".1": "-> libcuda.so.590.44"})
	Must(t, installDefault(t, image))
	if got := winners(t, image); got["libcuda.so.1"] != compat+".1" || got["libcuda.so"] != compat+".1" {
		t.Errorf("the cache has %v", got)
	}
	wantFiles(t, image, Files{"usr/lib64/libcuda.so.1": "-> " + compat + ".1", "usr/local/nvidia/lib64/libcuda.so": "-> " + compat + ".1"})
}

func TestDriverOfTheImageIsReplaced(t *testing.T) {
	image := New(t, Files{"usr/local/lib/libcuda.so.999.1": lib("libcuda.so.1"), "usr/bin/nvidia-smi": "old"})
	Must(t, installDefault(t, image))
	wantFiles(t, image, Files{
		"usr/local/lib/libcuda.so.999.1": "-> " + layout.ContainerDir + "/lib64/libcuda.so.1",
		"usr/bin/nvidia-smi":             "-> " + layout.ContainerDir + "/bin/nvidia-smi",
	})
}

func TestEachGlibcOfANixStoreGetsACache(t *testing.T) {
	const glibc = "/nix/store/abc-glibc-2.40"
	loader := glibc + "/lib/" + filepath.Base(elffile.Native().Loader())
	image := New(t, Files{glibc + "/lib/libc.so.6": lib("libc.so.6"), loader: "loader", "nix/store/def-glibc-locales/share/": ""})
	Must(t, installDefault(t, image))
	if got := winners(t, image+glibc)["libcuda.so.1"]; got != layout.ContainerDir+"/lib64/libcuda.so.1" {
		t.Errorf("libcuda is %q", got)
	}
	wantFiles(t, image, Files{
		elffile.Native().Loader():                     "-> " + loader,
		"nix/store/def-glibc-locales/etc/ld.so.cache": "",
		"run/opengl-driver/lib/libcuda.so.1":          "-> " + layout.ContainerDir + "/lib64/libcuda.so.1",
		"run/opengl-driver/etc/OpenCL/vendors":        "-> /etc/OpenCL/vendors",
	})
}

func TestMuslsPathStartsWithTheDriverOnce(t *testing.T) {
	musl := "ld-musl-" + elffile.Native().String()
	image := New(t, Files{"lib/" + musl + ".so.1": "loader"})
	for range 2 {
		Must(t, installDefault(t, image))
		wantFiles(t, image, Files{
			"etc/" + musl + ".path": layout.ContainerDir + "/lib64\n/lib\n/usr/local/lib\n/usr/lib\n",
			"usr/lib/libcuda.so.1":  "-> " + layout.ContainerDir + "/lib64/libcuda.so.1",
		})
	}
}

func TestOnlyADesktopGetsXorgsFiles(t *testing.T) {
	const module, config = "xorg/modules/drivers/nvidia_drv.so", "usr/share/" + layout.XorgConfig
	const link = "-> " + layout.ContainerDir + "/lib64/" + module
	tree := New(t, published, Files{"lib64/" + module: "", "share/" + layout.XorgConfig: "ours"})
	for _, c := range []struct {
		capabilities string
		has, want    Files
	}{
		{"compute", nil, Files{"usr/lib64/" + module: "", config: ""}},
		{"compute, Graphics", nil, Files{"usr/lib64/" + module: link, config: "ours"}},
		{"", Files{"usr/lib/xorg/modules/": "", config: "theirs"}, Files{"usr/lib/" + module: link, config: "theirs"}},
		{"all", Files{"usr/lib64/nvidia/xorg/nvidia_drv.so": "old"}, Files{"usr/lib64/nvidia/xorg/nvidia_drv.so": link}},
	} {
		dir := New(t, c.has)
		image := openImage(t, dir, elffile.Native())
		image.Spec.Process.Env = []string{"NVIDIA_DRIVER_CAPABILITIES=" + c.capabilities}
		Must(t, image.install(tree, ""))
		wantFiles(t, dir, c.want)
	}
}

func TestGBMFindsItsBackEnd(t *testing.T) {
	const file = "libnvidia-allocator.so."
	dir := New(t)
	image := openImage(t, dir, elffile.Native())
	image.Spec.Process.Env = []string{"GBM_BACKENDS_PATH=/opt/gbm:/opt/later"}
	Must(t, image.install(New(t, published, Files{"lib64/" + file + hostVersion: "", "lib64/" + file + "1": "-> " + file + hostVersion}), ""))
	const link = "-> " + layout.ContainerDir + "/lib64/" + file + "1"
	wantFiles(t, dir, Files{"usr/lib64/gbm/nvidia-drm_gbm.so": link, "opt/gbm/nvidia-drm_gbm.so": link, "opt/later/nvidia-drm_gbm.so": ""})
}

func TestNewCacheEntryDoesNotShadowABuiltInDirectory(t *testing.T) {
	image := New(t, Files{
		"etc/ld.so.conf": "/opt\n", "usr/lib64/libc.so.6": lib("libc.so.6"),
		"opt/liba.so.1": lib("liba.so.1"), "usr/lib64/liba.so.1": lib("liba.so.1"),
		"opt/libb.so.1": lib("libb.so.1"), "usr/lib64/tls/libb.so.1": lib("libb.so.1"),
		"opt/libd.so.1": lib("libd.so.1"), "opt/glibc-hwcaps/x86-64-v3/libd.so.1": lib("libd.so.1"),
	})
	Must(t, installDefault(t, image))
	got := winners(t, image)
	for name, want := range map[string]string{"liba.so.1": "/usr/lib64/liba.so.1", "libb.so.1": "", "libd.so.1": "/opt/glibc-hwcaps/x86-64-v3/libd.so.1"} {
		if got[name] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
	}
}
