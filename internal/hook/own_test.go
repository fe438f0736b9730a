package hook

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/test/fixture/elftest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

const (
	ourDir   = layout.ContainerDir + "/lib64"
	encoder  = "libnvidia-encode.so.1"
	cudaPath = "LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
)

var (
	withEncoder = Files{"lib64/libnvidia-encode.so." + hostVersion: "", "lib64/" + encoder: "-> libnvidia-encode.so." + hostVersion}
	glibc       = Files{"usr/lib64/libc.so.6": lib("libc.so.6")}
)

func libWith(soname, text string) string {
	return string(elftest.Library{SONAME: soname, Text: text}.Bytes())
}

func TestWhichOfTheImagesLibrariesWin(t *testing.T) {
	const cuda, loads = "libcuda.so.1", "dlopen\x00dlsym"
	tree := New(t, published, withEncoder)
	for what, c := range map[string]struct {
		has        Files
		name, want string
	}{
		"the host's version with no link":   {Files{"opt/libcuda.so." + hostVersion: lib(cuda)}, cuda, "/opt/libcuda.so." + hostVersion},
		"an interposer":                     {Files{"opt/" + cuda: libWith(cuda, loads)}, cuda, "/opt/" + cuda},
		"an interposer's other names":       {Files{"opt/" + cuda: libWith(cuda, loads)}, "libcuda.so", ""},
		"an interposer with its own SONAME": {Files{"opt/" + encoder: libWith("libwrap.so", loads)}, encoder, "/opt/" + encoder},
		"the host's version within":         {Files{"opt/" + cuda: libWith(cuda, loads+"\x00"+hostVersion)}, cuda, "/opt/" + cuda},
		"another version within":            {Files{"opt/" + cuda: libWith(cuda, loads+"\x00535.98")}, cuda, ""},
		"another version in its name":       {Files{"opt/libcuda.so.535.98": libWith(cuda, loads), "opt/" + cuda: "-> libcuda.so.535.98"}, cuda, ""},
		"a library that tells no version":   {Files{"opt/" + encoder: libWith(encoder, loads)}, encoder, ""},
		"a stub":                            {Files{"opt/" + cuda: lib(cuda)}, cuda, ""},
		"a link to a stub":                  {Files{"cuda/stubs/libcuda.so": libWith(cuda, loads), "opt/" + cuda: "-> ../cuda/stubs/libcuda.so"}, cuda, ""},
		"an empty file":                     {Files{"opt/libcuda.so." + hostVersion: ""}, cuda, ""},
		"the host's version beside compat": {Files{
			"opt/libcuda.so." + hostVersion: lib(cuda), "opt/" + cuda: "-> libcuda.so." + hostVersion, "usr/local/cuda/compat/libcuda.so.590.44": lib(cuda),
		}, cuda, "/usr/local/cuda/compat/libcuda.so.590.44"},
	} {
		dir := New(t, c.has, Files{"etc/ld.so.conf": "/opt"})
		Must(t, openImage(t, dir, elffile.Native()).install(tree, hostVersion))
		if c.want == "" {
			c.want = ourDir + "/" + c.name
		}
		if got := winners(t, dir)[c.name]; got != c.want {
			t.Errorf("%s: %s is %q, want %q", what, c.name, got, c.want)
		}
	}
}

func TestDriverIsConfiguredAsLateAsCanBe(t *testing.T) {
	const conf, dropIns, include = "etc/ld.so.conf", "etc/ld.so.conf.d/", "include ld.so.conf.d/*.conf\n"
	const ours, suffix = ourDir + "\n", "-nri-nvidia-driver.conf"
	own, old := lib("libcuda.so.1"), Files{"old/libcuda.so.535.98": lib("libcuda.so.1")}
	for what, c := range map[string]struct{ has, want Files }{
		"last":                         {Files{conf: include, dropIns + "a.conf": "/a"}, Files{dropIns + "zz" + suffix: ours, conf: include}},
		"before the default directory": {Files{conf: include, dropIns + "x.conf": "/a\n/usr/lib64"}, Files{dropIns + "x.0" + suffix: "/a\n" + ours}},
		"before another version":       {Files{conf: include, dropIns + "b.conf": "/old", dropIns + "x.conf": "/usr/lib64"}, Files{dropIns + "b.0" + suffix: ours}},
		"before a stub":                {Files{conf: include, dropIns + "b.conf": "/stubs", "stubs/libnvidia-encode.so": lib(encoder)}, Files{dropIns + "b.0" + suffix: ours}},
		"in ld.so.conf itself":         {Files{conf: "/a\n/old\n" + include}, Files{conf: "/a\n" + ours + "/old\n" + include}},
		"with no include":              {Files{conf: "/a"}, Files{conf: "/a\n" + ours}},
		"with no ld.so.conf":           {nil, Files{conf: "include /etc/ld.so.conf.d/*.conf\n", dropIns + "zz" + suffix: ours}},
		"after its own library":        {Files{conf: include, "usr/lib64/libcuda.so." + hostVersion: own}, Files{conf: include + "/lib64\n/usr/lib64\n" + ours}},
		"without a saved container's":  {Files{conf: include, dropIns + "00" + suffix: "/old\n"}, Files{dropIns + "00" + suffix: "", dropIns + "zz" + suffix: ours}},
	} {
		dir := New(t, glibc, old, c.has)
		for range 2 {
			Must(t, openImage(t, dir, elffile.Native()).install(New(t, published, withEncoder), ""))
			t.Run(what, func(t *testing.T) { wantFiles(t, dir, c.want) })
		}
	}
}

func TestCUDAImagesDirectoryOutranksOnlyWhatItMust(t *testing.T) {
	const link = "usr/local/nvidia/lib64/" + encoder
	for what, c := range map[string]struct {
		has  Files
		want string
	}{
		"the cache leads to it":      {glibc, ""},
		"another version comes next": {Files{"usr/lib64/libc.so.6": lib("libc.so.6"), "next/" + encoder: lib(encoder)}, "-> " + ourDir + "/" + encoder},
		"there is no other route":    {nil, "-> " + ourDir + "/" + encoder},
	} {
		dir := New(t, c.has)
		image := openImage(t, dir, elffile.Native())
		image.Spec.Process.Env = []string{cudaPath + ":/next"}
		Must(t, image.install(New(t, published, withEncoder), ""))
		t.Run(what, func(t *testing.T) {
			wantFiles(t, dir, Files{link: c.want, path.Dir(link) + "/libcuda.so.1": "-> " + ourDir + "/libcuda.so.1"})
		})
	}
}

func TestNamedDefaultDirectoryHidesNoCopy(t *testing.T) {
	const file = "/opt/libcuda.so." + hostVersion
	dir := New(t, glibc, Files{file: lib("libcuda.so.1")})
	image := openImage(t, dir, elffile.Native())
	image.Spec.Process.Env = []string{"LD_LIBRARY_PATH=/usr/lib64:/opt"}
	Must(t, image.install(New(t, published), ""))
	wantFiles(t, dir, Files{"usr/lib64/libcuda.so.1": "-> " + file})
}

func TestMuslsPathHasTheImagesOwnLibraryFirst(t *testing.T) {
	musl := "ld-musl-" + elffile.Native().String()
	dir := New(t, Files{"lib/" + musl + ".so.1": "loader", "etc/" + musl + ".path": "/opt:/usr/lib", "opt/libcuda.so." + hostVersion: lib("libcuda.so.1")})
	Must(t, installDefault(t, dir))
	wantFiles(t, dir, Files{"etc/" + musl + ".path": "/opt\n" + ourDir + "\n/usr/lib\n"})
}

func TestDataAndBackEndsOfTheHostsVersionStay(t *testing.T) {
	const profiles, optix, allocator = "share/nvidia/nvidia-application-profiles-" + hostVersion + "-rc", "share/nvidia/nvoptix.bin", "libnvidia-allocator.so."
	const backEnd = "usr/lib64/gbm/nvidia-drm_gbm.so"
	dir := New(t, Files{"usr/" + profiles: "own", "usr/" + optix: "some driver's", "opt/" + allocator + hostVersion: lib(allocator + "1"), backEnd: "-> /opt/" + allocator + hostVersion})
	tree := New(t, published, Files{profiles: "", optix: "", "lib64/" + allocator + hostVersion: "", "lib64/" + allocator + "1": "-> " + allocator + hostVersion})
	Must(t, openImage(t, dir, elffile.Native()).install(tree, ""))
	wantFiles(t, dir, Files{"usr/" + profiles: "own", "usr/" + optix: "-> " + layout.ContainerDir + "/" + optix, backEnd: "-> /opt/" + allocator + hostVersion})
}

func TestBackEndsThatLeadThroughOurLinksAreJudgedAfterThose(t *testing.T) {
	const allocator, backEnd = "libnvidia-allocator.so.", "/gbm/nvidia-drm_gbm.so"
	const theirs = "-> ../" + allocator + "1"
	tree := New(t, published, Files{"lib64/" + allocator + hostVersion: "", "lib64/" + allocator + "1": "-> " + allocator + hostVersion})
	for libraryPath, c := range map[string]struct{ image, want Files }{
		"": {
			Files{"usr/lib64/" + allocator + hostVersion: lib(allocator + "1"), "usr/lib64" + backEnd: theirs},
			Files{"usr/lib64" + backEnd: theirs},
		},
		"/opt:/usr/lib64": {
			Files{"opt/" + allocator + hostVersion: lib(allocator + "1"), "usr/lib64" + backEnd: theirs},
			Files{"usr/lib64" + backEnd: theirs},
		},
		"/usr/local/nvidia/lib": {
			Files{"usr/local/nvidia/lib64": "-> lib"},
			Files{"usr/local/nvidia/lib" + backEnd: "-> " + layout.ContainerDir + "/lib64/" + allocator + "1"},
		},
	} {
		// The hook's two halves may take any order.
		for range 20 {
			dir := New(t, c.image)
			image := openImage(t, dir, elffile.Native())
			image.Spec.Process.Env = []string{"LD_LIBRARY_PATH=" + libraryPath}
			Must(t, image.install(tree, ""))
			wantFiles(t, dir, c.want)
		}
	}
}

func TestFilesWithTheDriversNamesAreLimited(t *testing.T) {
	files := Files{"etc/ld.so.conf.d/00-nri-nvidia-driver.conf": "saved"}
	var dirs []string
	for i := range 1400 {
		dirs = append(dirs, fmt.Sprint("/opt/", i))
		for _, version := range []string{"", ".1", "." + hostVersion} {
			files[dirs[i]+"/libcuda.so"+version] = ""
		}
	}
	dir := New(t, files)
	image := openImage(t, dir, elffile.Native())
	image.Spec.Process.Env = []string{"LD_LIBRARY_PATH=" + strings.Join(dirs, ":")}
	WantError(t, image.install(New(t, published), ""), "over the limit of 4096")
	wantFiles(t, dir, Files{"etc/ld.so.conf.d/00-nri-nvidia-driver.conf": "saved"})
	if _, err := os.Lstat(dir + "/usr"); err == nil {
		t.Error("the image keeps what was added")
	}
}

func TestManifestThatNamesTheImagesOwnLibraryStays(t *testing.T) {
	const manifest, opencl = "etc/OpenCL/vendors/nvidia.icd", "libnvidia-opencl.so."
	tree := New(t, published, Files{
		"lib64/" + opencl + hostVersion: "", "lib64/" + opencl + "1": "-> " + opencl + hostVersion, "share/OpenCL/vendors/nvidia.icd": opencl + "1",
	})
	for version, want := range map[string]string{hostVersion: "/opt/" + opencl + hostVersion, "535.98": opencl + "1"} {
		dir := New(t, Files{manifest: "/opt/" + opencl + version, "opt/" + opencl + version: lib(opencl + "1")})
		Must(t, openImage(t, dir, elffile.Native()).install(tree, ""))
		wantFiles(t, dir, Files{manifest: want})
	}
}
