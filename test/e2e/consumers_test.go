//go:build node

package e2e

// Debian's real programs on Debian's real driver. With no GPU, each is followed until it has loaded NVIDIA's library.

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

const (
	consumers = node.Tools + "/consumers"
	traced    = "LD_DEBUG=libs "
)

// started is what the loader's trace says of one of the driver's libraries.
func started(name string) string { return "calling init: " + libDir + "/" + name }

// realImage makes images of Debian with more files, and runs scripts in them.
type realImage struct {
	*node.Node
	debian string
}

func (r realImage) run(script string, variables ...string) node.Result {
	r.Helper()
	return r.Run(node.Workload(script).From(r.debian).WithEnv(variables...))
}

// with returns the image with one more layer. The first is not unpacked again.
func (r realImage) with(files map[string]string) realImage {
	return realImage{r.Node, r.LayeredOn(r.debian, func(dir string) {
		for file, content := range files {
			if target, isLink := strings.CutPrefix(content, "-> "); isLink {
				r.Link(target, dir+file)
			} else {
				r.Write(dir+file, content)
			}
		}
	})}
}

func TestRealPrograms(t *testing.T) {
	multilib := func(n *node.Node) {
		n.Must(os.CopyFS("/", os.DirFS(consumers+"/driver32")))
		n.Kernel.AddDRM(0)
	}
	node.Test(t, node.Config{Host: node.RealDebian, Prepare: multilib, Needs: []string{"debian", "consumers", "conda"}}, func(n *node.Node) {
		r := realImage{n, n.ImageOf(consumers + "/image")}
		for name, check := range map[string]func(realImage){
			"ld": linker, "Python": python, "ffmpeg": ffmpeg, "Vulkan": vulkan, "EGL": egl, "OpenCL": openCL, "GBM and VDPAU": backEnds,
			"Xorg": xorg, "Wine": wine, "32-bit": program32, "Debian and conda are unchanged": realTreesAreUnchanged,
		} {
			t.Run(name, func(part *testing.T) {
				n.Reporter = part
				defer func() { n.Reporter = t }()
				check(r)
			})
		}
	})
}

func linker(r realImage) {
	r.run(`for library in -lcuda -lnvidia-ml -lnvcuvid -lnvidia-encode -l:libnvcuvid.so.1 -lnvidia-fbc -lnvidia-ngx; do
		ld -shared -o /tmp/out.so $library; done; ld -shared -o /tmp/out.so -lnvidia-encode; readelf -d /tmp/out.so`).OK("[libnvidia-encode.so.1]")
}

// inPython runs a program that has ctypes' names.
func inPython(program string) string {
	return "python3 -c '\nfrom ctypes import *\nfrom ctypes.util import find_library\nimport os\n" + program + "'"
}

func python(r realImage) {
	r.run(inPython(`
for name in "cuda", "nvidia-ml", "nvcuvid":
    print(CDLL(find_library(name)))
CDLL("libnvidia-vulkan-producer.so")`)).OK("libcuda.so.1", "libnvidia-ml.so.1", "libnvcuvid.so.1")
}

func ffmpeg(r realImage) {
	const encode = "ffmpeg -v debug -f lavfi -i nullsrc -frames 1 -c:v h264_nvenc -f null -"
	r.Run(node.Container{Script: encode, Image: r.debian}).Fails("Cannot load libcuda.so.1")
	for _, route := range []string{"", "rm /etc/ld.so.cache;"} {
		r.run(route+encode).Fails("Loaded lib: libcuda.so.1", "Loaded lib: libnvidia-encode.so.1").Lacks("Cannot load")
	}
}

func manifestOf(library string) string {
	return `{"file_format_version": "1.0.0", "ICD": {"library_path": "` + library + `", "api_version": "1.3.0"}}`
}

var calledNVIDIA = regexp.MustCompile(`calling init: \S*/lib(GLX|EGL)_nvidia`)

func vulkan(r realImage) {
	const inEtc, inShare = "/etc/vulkan/icd.d/nvidia_icd.json", "/usr/share/vulkan/icd.d/nvidia_icd.json"
	const atHome = "/.local/share/vulkan/icd.d/nvidia_icd.json"
	r.Write("/var/lib/config-map/nvidia_icd.json", manifestOf("libGLX_nvidia.so.0"))
	r.Write("/var/lib/red-hat/nvidia_icd.json", manifestOf("/usr/lib64/libGLX_nvidia.so.0"))
	r.Write("/var/lib/ubuntu/nvidia_icd.json", manifestOf(imageLibDir+"/libGLX_nvidia.so.0"))
	ours := manifestOf("libGLX_nvidia.so.0")
	// As the entry points of desktop images do.
	const generate = `[ -n "$(find /etc/vulkan /usr/share/vulkan -type f -name '*nvidia_icd*')" ] || cp ` + inEtc + " " + inShare + ";"
	for name, c := range map[string]struct {
		files           map[string]string
		variable, first string
		mounts          map[string]string
		user            int64
	}{
		"nothing":                            {},
		"a variable, /usr/share":             {variable: "VK_ICD_FILENAMES=" + inShare},
		"a variable, /etc":                   {variable: "VK_ICD_FILENAMES=" + inEtc},
		"a variable with both":               {variable: "VK_DRIVER_FILES=" + inShare + ":" + inEtc},
		"a variable, then unset":             {variable: "VK_ICD_FILENAMES=" + inShare, first: "unset VK_ICD_FILENAMES;"},
		"a variable, as on GKE":              {variable: "VK_ICD_FILENAMES=/usr/local/nvidia/vulkan/icd.d/nvidia_icd.json"},
		"a variable that adds":               {variable: "VK_ADD_DRIVER_FILES=/opt/nvidia_icd.json"},
		"its own":                            {files: map[string]string{inShare: ours}},
		"its own, by other names":            {files: map[string]string{"/usr/share/vulkan/icd.d/gpu.json": manifestOf("libEGL_nvidia.so.0"), "/etc/xdg/vulkan/icd.d/b.json": ours}},
		"its own, and a variable":            {files: map[string]string{inEtc: ours}, variable: "VK_ICD_FILENAMES=" + inShare, first: "unset VK_ICD_FILENAMES;"},
		"its own, out of reach":              {files: map[string]string{inShare: ours}, variable: "XDG_DATA_DIRS=/opt/share"},
		"its own, and a link":                {files: map[string]string{inShare: ours, inEtc: "-> " + inShare}},
		"a linked directory":                 {files: map[string]string{inShare: ours, "/etc/vulkan": "-> /usr/share/vulkan"}},
		"another host's path":                {files: map[string]string{inShare: manifestOf("/usr/lib64/libGLX_nvidia.so.0")}},
		"an empty one":                       {files: map[string]string{inShare: ""}, variable: "VK_ICD_FILENAMES=" + inShare},
		"one on a volume":                    {mounts: map[string]string{inShare: "/var/lib/config-map/nvidia_icd.json"}},
		"a volume over ours":                 {mounts: map[string]string{"/etc/vulkan": "/var/lib/config-map"}},
		"a volume with another host's path":  {mounts: map[string]string{"/usr/share/vulkan/icd.d": "/var/lib/red-hat"}},
		"a volume with a path that holds":    {mounts: map[string]string{"/usr/share/vulkan/icd.d": "/var/lib/ubuntu"}},
		"one in the home directory":          {files: map[string]string{"/home/u" + atHome: ours}, variable: "HOME=/home/u"},
		"a variable with an empty directory": {variable: "VK_DRIVER_FILES=/opt/conda/share/vulkan/icd.d"},
		"a variable with a directory, then unset": {
			files: map[string]string{"/usr/share/vulkan/icd.d/other.json": "{}"}, variable: "VK_DRIVER_FILES=/usr/share/vulkan/icd.d", first: "unset VK_DRIVER_FILES;",
		},
		"Red Hat's two, and a script": {
			files: map[string]string{"/usr/share/vulkan/icd.d/nvidia_icd.i686.json": ours, "/usr/share/vulkan/icd.d/nvidia_icd.x86_64.json": ours},
			first: "export VK_ICD_FILENAMES=/usr/share/vulkan/icd.d/nvidia_icd.x86_64.json;",
		},
		"one for 32 bits":       {files: map[string]string{inShare: strings.Replace(ours, `"api_version"`, `"library_arch": "32", "api_version"`, 1)}},
		"one made at the start": {first: generate},

		"a variable that adds a usual file":      {variable: "VK_ADD_DRIVER_FILES=" + inShare},
		"a variable that adds its own":           {files: map[string]string{inShare: ours}, variable: "VK_ADD_DRIVER_FILES=" + inShare},
		"a variable that adds a usual directory": {variable: "VK_ADD_DRIVER_FILES=/etc/vulkan/icd.d"},
		"the same, with a slash":                 {variable: "VK_ADD_DRIVER_FILES=/etc/vulkan/icd.d/:/usr/share/vulkan/icd.d/"},
		"NVIDIA's unfilled template":             {files: map[string]string{inShare: manifestOf("__NV_VK_ICD__")}, variable: "VK_ICD_FILENAMES=" + inShare},
		"one in another user's home":             {files: map[string]string{"/root" + atHome: ours}, user: 1000},
		"one in a home that only passwd names": {
			files: map[string]string{"/home/u" + atHome: ours, "/etc/passwd": "root:x:0:0::/root:/bin/sh\nu:x:1000:1000::/home/u:/bin/sh\n"}, user: 1000,
		},
	} {
		image := r
		if c.files != nil {
			image = r.with(c.files)
		}
		workload := node.Workload(c.first + "VK_LOADER_DEBUG=driver " + traced + "vulkaninfo --summary || true").From(image.debian)
		if workload.Mounts, workload.User = c.mounts, c.user; c.variable != "" {
			workload = workload.WithEnv(c.variable)
		}
		// The loader searches anew for each call, and says so.
		output := r.Run(workload).OK().Output
		searches := strings.Count(output, "Searching for driver manifest files")
		loaded := strings.Count(output, "ICD drivers named lib") + strings.Count(output, "ICD drivers named "+imageLibDir)
		if searches == 0 || loaded != searches || !calledNVIDIA.MatchString(output) {
			r.Fatalf("with %s, %d searches found NVIDIA %d times:\n%.2000s", name, searches, loaded, r.Run(workload.WithEnv("LD_DEBUG_OUTPUT=/tmp/trace")).Output)
		}
	}
	// Another vendor's driver is a choice.
	r.run(traced+"vulkaninfo || true", "VK_ICD_FILENAMES=/usr/share/vulkan/icd.d/lvp_icd.json").OK().Lacks("calling init: " + libDir)
}

func egl(r realImage) {
	const query = traced + `python3 -c 'import ctypes; ctypes.CDLL("libEGL.so.1").eglQueryString(None, 0x3055)';`
	const count = "grep -rl libEGL_nvidia /etc/glvnd /usr/share/glvnd | sed -n '$='"
	r.run(query+count).Has(started("libEGL_nvidia.so.0"), "\n1\n")
	r.with(map[string]string{"/etc/glvnd/egl_vendor.d/nv.json": manifestOf("/gone/libEGL_nvidia.so.0")}).run(query+count).Has(started("libEGL_nvidia.so.0"), "\n1\n")
	for _, variable := range []string{"__EGL_VENDOR_LIBRARY_FILENAMES=/etc/glvnd/egl_vendor.d/10_nvidia.json", "__EGL_VENDOR_LIBRARY_DIRS=/etc/glvnd/egl_vendor.d"} {
		r.run(query, variable).OK(started("libEGL_nvidia.so.0"))
	}
	const mesaOnly = "/opt/egl/no_nvidia.json"
	r.with(map[string]string{mesaOnly: manifestOf("libEGL_mesa.so.0")}).run(query, "__EGL_VENDOR_LIBRARY_FILENAMES="+mesaOnly).
		OK("libEGL_mesa.so.0").Lacks("libEGL_nvidia")
	r.run("cat /usr/share/egl/egl_external_platform.d/*").OK("libnvidia-egl-gbm.so.1", "libnvidia-egl-wayland.so.1")
}

func openCL(r realImage) {
	own := r.with(map[string]string{"/etc/OpenCL/vendors/gpu.icd": "/usr/lib64/libnvidia-opencl.so.1\n"})
	for _, image := range []realImage{r, own} {
		image.run(traced+"clinfo -l; cat /etc/OpenCL/vendors/* | sed -n '$='").OK(started("libnvidia-opencl.so.1"), "\n1\n")
	}
	r.run(traced+"clinfo -l", "OCL_ICD_VENDORS=/opt/nvidia/vendors").OK(started("libnvidia-opencl.so.1"))
}

func backEnds(r realImage) {
	// libgbm picks a back end by the name of the node's kernel driver, which only a GPU has. NVIDIA's crashes on this one.
	gbm := traced + inPython(`CDLL("libgbm.so.1").gbm_create_device(os.open("/dev/null", os.O_RDWR))`)
	r.run(gbm, "GBM_BACKEND=nvidia-drm").Has("calling init: " + imageLibDir + "/gbm/nvidia-drm_gbm.so")
	r.run(gbm, "GBM_BACKEND=nvidia-drm", "GBM_BACKENDS_PATH=/opt/gbm").Has("calling init: /opt/gbm/nvidia-drm_gbm.so")
	r.run(inPython(`
for dir in "` + imageLibDir + `", "/run/opengl-driver/lib":
    CDLL(dir + "/gbm/nvidia-drm_gbm.so").gbmint_get_backend
    CDLL(dir + "/vdpau/libvdpau_nvidia.so.1").vdp_imp_device_create_x11`)).OK()
}

// The X driver asks for the GLX module once it has a GPU. The configuration can too, but drops the underscore from its name.
func xorg(r realImage) {
	r.with(map[string]string{
		"/etc/X11/xorg.conf":                          "Section \"Device\"\nIdentifier \"gpu\"\nDriver \"nvidia\"\nEndSection\nSection \"Module\"\nLoad \"glx\"\nLoad \"glxservernvidia\"\nEndSection\n",
		"/usr/lib/xorg/modules/libglxservernvidia.so": "-> extensions/libglxserver_nvidia.so",
	}).run(traced+"timeout 60 /usr/lib/xorg/Xorg -logfile /tmp/log :9 || cat /tmp/log /usr/share/X11/xorg.conf.d/nvidia*; command -v nvidia-xconfig").
		OK("NVIDIA dlloader X Driver", "calling init: /usr/lib/xorg/modules/libglxservernvidia.so", `MatchDriver "nvidia-drm"`)
	// Ubuntu's packages put their modules first in the server's path.
	ubuntus := imageLibDir + "/nvidia/xorg"
	r.with(map[string]string{
		"/etc/X11/xorg.conf":       "Section \"Device\"\nIdentifier \"gpu\"\nDriver \"nvidia\"\nEndSection\n",
		ubuntus + "/nvidia_drv.so": "an older one", ubuntus + "/libglxserver_nvidia.so": "an older one",
	}).run("timeout 60 /usr/lib/xorg/Xorg -modulepath "+ubuntus+",/usr/lib/xorg/modules -logfile /tmp/log :9 || cat /tmp/log; readlink -f "+ubuntus+"/libglx*").
		OK("NVIDIA dlloader X Driver", libDir+"/xorg/modules/extensions/libglxserver_nvidia.so")
}

// Proton looks beside the file that libGLX_nvidia really is.
func wine(r realImage) {
	r.run(inPython(`
CDLL("libGLX_nvidia.so.0")
file = next(line.split()[-1] for line in open("/proc/self/maps") if "libGLX_nvidia" in line)
for dir in os.path.dirname(file), "` + imageLibDir + `":
    print(*(open(dir + "/nvidia/wine/" + name, "rb").read(2) for name in ("nvngx.dll", "_nvngx.dll")))`)).OK("b'MZ' b'MZ'\nb'MZ' b'MZ'")
}

func program32(r realImage) {
	const lib32 = mounted + "/lib32/"
	r.run(traced + "clinfo32 -l").OK("calling init: " + lib32 + "libnvidia-opencl.so.1").Lacks("calling init: " + libDir)
	r.run(traced + "clinfo -l").OK(started("libnvidia-opencl.so.1")).Lacks("calling init: " + lib32)
	r.run("rm /etc/ld.so.cache; LD_PRELOAD='libcuda.so.1 "+compiler+".1' "+traced+"clinfo32 -l; readlink -f /usr/lib/i386-linux-gnu/gbm/nvidia-drm_gbm.so").
		OK("calling init: /lib/i386-linux-gnu/libcuda.so.1", "calling init: /lib/i386-linux-gnu/"+compiler, lib32+"libnvidia-allocator.so")
}

func realTreesAreUnchanged(r realImage) {
	// The loader only lists what it would load, so that no library runs.
	const everyName = `for file in ` + "/usr/lib/*-gnu/lib*.so* /opt/conda/lib/lib*.so*" + `; do name=${file##*/}
		case $name in *nvidia*|libcuda*|libnvcuvid*|libnvoptix*|*.so.*.*.*) continue; esac
		LD_PRELOAD=$name LD_TRACE_LOADED_OBJECTS=1 /bin/true 2>&1 | { read -r _; read -r name arrow file _; echo "$name $arrow $(readlink -f "$file")"; }; done`
	requireCacheOfLdconfig(r.Node, "Debian", node.Workload("").From(r.debian))
	indirect := inPython(`CDLL("libGLX_indirect.so.0"); print(open("/proc/self/maps").read())`)
	r.run(indirect, cudaPath).OK("libGLX_mesa").Lacks("libGLX_nvidia")
	for _, dir := range []string{"/opt/mesa/lib", "/run/opengl-driver/lib"} {
		r.with(map[string]string{imageLibDir + "/.wh.libGLX_indirect.so.0": "", dir + "/libGLX_indirect.so.0": "-> " + imageLibDir + "/libGLX_mesa.so.0"}).
			run(indirect, cudaPath+":"+dir).OK("libGLX_mesa").Lacks("libGLX_nvidia")
	}
	withConda := func(more func(dir string)) string {
		return r.LayeredOn(r.debian, func(dir string) {
			for _, file := range r.Glob(node.Tools + "/conda/lib/lib*.so*") {
				if target, err := os.Readlink(file); err == nil {
					r.Link(target, dir+"/opt"+strings.TrimPrefix(file, node.Tools))
				} else {
					r.Copy(file, dir+"/opt"+strings.TrimPrefix(file, node.Tools))
				}
			}
			r.Write(dir+"/etc/ld.so.conf.d/conda.conf", "/opt/conda/lib\n")
			more(dir)
		})
	}
	for what, image := range map[string]string{
		"Debian":                         r.debian,
		"conda, which the cache lacks":   withConda(func(string) {}),
		"conda and Debian with no cache": withConda(func(dir string) { r.Write(dir+"/etc/.wh.ld.so.cache", "") }),
	} {
		without, with := requireSameFiles(r.Node, what, image, everyName)
		if r.Logf("%s: %d names resolve as before, and %d more do", what, len(without), len(with)-len(without)); len(without) < 300 {
			r.Fatalf("that proves too little")
		}
	}
}
