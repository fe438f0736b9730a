package hook

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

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

func openImage(tb testing.TB, dir string, machine elffile.Machine) *container {
	root, err := rootfs.Open(dir)
	Must(tb, err)
	tb.Cleanup(root.Close)
	return newContainer(root, machine)
}

// install is all that the command does once the tree is mounted.
func (c *container) install(hostTree, compatFor string) error {
	sets, err := c.readSets(os.DirFS(hostTree))
	if err == nil {
		err = c.prepare(os.DirFS(hostTree), sets, compatFor)
	}
	if err != nil {
		c.undo()
		return err
	}
	return c.replaceBakedFiles()
}

func install(tb testing.TB, image string) error {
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
		{Name: "libcuda.so.1", Path: "/baked/libcuda.so.1", Flags: native},
		{Name: "libdcgm.so.4", Path: "/gone/libdcgm.so.4", Flags: native},
		{Name: "libz.so.1", Path: "/usr/lib32/libz.so.1", Flags: 3},
	}
	image := New(t, Files{
		"etc/ld.so.cache": string(ldcache.Marshal(had)), "etc/ld.so.conf": "# comment\r\ninclude ld.so.conf.d/*.conf ld.so.conf\r\n", "etc/ld.so.conf.d/app.conf": "  /opt/app/ # ours\n",
		"opt/app/libapp.so.1.2": lib("libapp.so.1"), "opt/app/libdcgm.so.4": lib("libdcgm.so.4"), "opt/app/libc.so": "GROUP ( libc.so.6 )",
		"usr/lib/libz.so.1.3": lib("libz.so.1"), "usr/lib/libz.so.1": "-> libz.so.1.3", "usr/lib/libz.so": "-> libz.so.1",
		"usr/lib/libarm.so.1": string(elftest.Library{SONAME: "libarm.so.1", Machine: 40}.Bytes()),
	})
	Must(t, install(t, image))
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
	Must(t, install(t, image))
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
		image.spec.Process.Env = []string{"LD_LIBRARY_PATH=" + c.narrow + ":" + c.wide}
		Must(t, image.install(tree, ""))
		for libDir, want := range map[string]string{c.wide: "lib64", c.narrow: "lib32"} {
			if target, _ := os.Readlink(dir + libDir + "/libcuda.so.1"); target != "/usr/lib/nri-nvidia-driver/"+want+"/libcuda.so.1" {
				t.Errorf("%s: %s leads to %q", name, libDir, target)
			}
		}
	}
}

func TestCompatWinsOnlyWhenNewerAndSupported(t *testing.T) {
	for _, c := range []struct {
		version, note, hostDriver, hostCUDA string
		want                                bool
	}{
		{"590.44.01", `{"Driver": [535, 570]}`, hostVersion, "", true},
		{"590.44.01", `{"Driver": [535, 580]}`, hostVersion, "", false},
		{"570.124.06", `{"Driver": [570]}`, hostVersion, "", false},
		{"570.148.08", `{"Driver": [570]}`, hostVersion, "", true},
		{"590.44.01", `not JSON`, hostVersion, "", false},
		{"580.95.05", "", hostVersion, "", true},
		{"570.148.08", "", hostVersion, "", false},
		{"590.44.01", `{"CUDA Version": "13.1"}`, "", "12.8", true},
		{"590.44.01", `{"CUDA Version": "13.1"}`, "", "13.1", false},
		{"590.44.01", "", "", "12.8", false},
	} {
		image := New(t, Files{"compat/libcuda.so." + c.version: string(elftest.Library{SONAME: "libcuda.so.1", CompatNote: c.note}.Bytes())})
		if got := openImage(t, image, elffile.Native()).compatHelps("/compat", c.hostDriver, c.hostCUDA, false); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestNamedDirectoryWithCUDAsRuntimeIsNoCompatSet(t *testing.T) {
	dir := New(t, Files{"opt/libcuda.so.590.44": lib("libcuda.so.1"), "opt/libcuda.so.1": "-> libcuda.so.590.44", "opt/libcudart.so.13": lib("libcudart.so.13")})
	image := openImage(t, dir, elffile.Native())
	image.spec.Process.Env = []string{"LD_LIBRARY_PATH=/opt"}
	Must(t, image.install(New(t, published), hostVersion))
	if got := winners(t, dir)["libcudart.so.13"]; got != "" {
		t.Errorf("the cache has %s", got)
	}
}

func TestNamedDirectoryGetsEachOfEGLsPlatforms(t *testing.T) {
	const dir = "share/egl/egl_external_platform.d/"
	image := openImage(t, New(t), elffile.Native())
	image.spec.Process.Env = []string{"__EGL_EXTERNAL_PLATFORM_CONFIG_DIRS=/opt/platforms"}
	Must(t, image.install(New(t, published, Files{
		dir + "10_nvidia_wayland.json": `{"ICD": {"library_path": "libnvidia-egl-wayland.so.1"}}`,
		dir + "15_nvidia_gbm.json":     `{"ICD": {"library_path": "libnvidia-egl-gbm.so.1"}}`,
	}), ""))
	if got := image.list("/opt/platforms"); len(got) != 2 {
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
		c.spec.Linux.Resources.Memory.Limit = baseMemory + int64((entriesMemory-baseMemory)*share*files/maxEntries)
		if err := c.explainLimit(c.install(New(t, published), "")); want == "" {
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
		"usr/lib64/libcuda.so.1": lib("libcuda.so.1"), "usr/bin/nvidia-smi": "baked", "etc/ld.so.conf": strings.Repeat("/a\n", maxConfItems+1),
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
	late.deadline = time.Now()
	WantError(t, late.install(tree, ""), "over the limit of 15s")
	if after := state(); !slices.Equal(before, after) {
		t.Errorf("it was\n%s\nand is\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
}

func TestCompatLinkCannotLeaveTheRoot(t *testing.T) {
	outside := New(t, Files{"compat/libcuda.so.999.1": lib("libcuda.so.1")})
	image := New(t, Files{"usr/local/cuda": "-> " + outside})
	Must(t, install(t, image))
	if got := winners(t, image)["libcuda.so.1"]; !strings.HasPrefix(got, "/usr/lib/nri-nvidia-driver/") {
		t.Errorf("libcuda is %s", got)
	}
}

func TestBadCommandLinesAreExplained(t *testing.T) {
	bundle := New(t, Files{"config.json": `{"root": {"path": "rootfs"}}`, "rootfs/": ""})
	state := fmt.Sprintf(`{"bundle": %q}`, bundle)
	for line, want := range map[string]string{
		"nri-nvidia-hook": "no subcommand", "nri-nvidia-hook typo": "unknown subcommand", "nri-nvidia-hook install": "needs --tree",
		"nri-nvidia-hook install --tree /gone": "create the container again", "nvidia-ctk hook create-symlinks --link x": "TARGET::LINK", "nvidia-cdi-hook chmod --mode 999": "octal",
	} {
		WantError(t, Run(strings.Fields(line), strings.NewReader(state), io.Discard), want)
	}
	WantError(t, Run([]string{"hook", "update-ldcache"}, strings.NewReader("{}"), io.Discard), "no OCI state")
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
			c.spec.Process.Env = append(c.spec.Process.Env, variable+"="+paths)
		}
		if err := c.install(tree, hostVersion); err != nil {
			WantError(t, err, "over the limit")
		}
		if entries, _ := os.ReadDir(outside); len(entries) != 1 {
			t.Errorf("beside the image are %v", entries)
		}
	})
}

// The other vendors' files of a seeded random image stay, and one of NVIDIA's does.
func TestVulkanHasOneManifestWhateverTheImageShips(t *testing.T) {
	icd := func(library string) string { return `{"ICD": {"library_path": "` + library + `"}}` }
	tree := New(t, published, Files{
		"share/vulkan/icd.d/nvidia_icd.json": icd("libGLX_nvidia.so.0"), "lib64/libGLX_nvidia.so.0": "-> libGLX_nvidia.so." + hostVersion,
	})
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		roots := []string{"/etc/xdg", "/etc", "/usr/local/share", "/usr/share"}
		place := func(names ...string) string { return pick(roots...) + "/vulkan/icd.d/" + pick(names...) }
		mesa := place("radeon.json")
		files := Files{mesa: icd("libvulkan_radeon.so")}
		for range random.IntN(4) {
			name := place("nvidia_icd.json", "nvidia_icd.x86_64.json", "gpu.json")
			files[name] = pick(icd("libGLX_nvidia.so.0"), icd("/gone/libGLX_nvidia.so.0"), "", "{", "-> "+place("nvidia_icd.json"))
		}
		image, named := New(t, files), place("nvidia_icd.json", "radeon.json")
		c := openImage(t, image, elffile.Native())
		c.spec.Process.Env = []string{pick("VK_ICD_FILENAMES=", "UNRELATED=") + named}
		Must(t, c.install(tree, ""))

		var found []string
		for _, root := range roots {
			for _, entry := range c.twin().list(root + "/vulkan/icd.d") {
				file := root + "/vulkan/icd.d/" + entry.Name()
				if content := string(c.read(file, maxManifestSize)); strings.Contains(content, "nvidia") {
					found = append(found, file+content)
				}
			}
		}
		mustBeNamed := strings.HasPrefix(c.spec.Process.Env[0], "VK_") && strings.Contains(named, "nvidia")
		if len(found) != 1 || !strings.HasSuffix(found[0], icd("libGLX_nvidia.so.0")) || (mustBeNamed && !strings.HasPrefix(found[0], named)) || len(c.read(mesa, maxManifestSize)) == 0 {
			t.Fatalf("seed %d: %v with %v became %v", seed, files, c.spec.Process.Env, found)
		}
	}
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
