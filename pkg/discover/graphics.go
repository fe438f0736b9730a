package discover

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
)

const (
	maxManifestSize = 64 << 10
	eglManifest     = `{"file_format_version": "1.0.0", "ICD": {"library_path": "%s"}}`
	vulkanManifest  = `{"file_format_version": "1.0.0", "ICD": {"library_path": "%s", "api_version": "1.3.0"}}`

	optixData  = "nvoptix.bin"
	xorgDriver = "nvidia_drv.so"
)

// manifest is a file by which a vendor-neutral loader finds the driver.
type manifest struct {
	name string
	// libraries are those that it may name, the usual one first.
	libraries []string
	// fallback is for hosts that install the library and no manifest. %s is the library.
	fallback string
}

// vulkanLibraries each hold the Vulkan driver. A host without X has only the second.
var vulkanLibraries = []string{"libGLX_nvidia.so.0", "libEGL_nvidia.so.0"}

var manifests = []manifest{
	{"vulkan/icd.d/nvidia_icd.json", vulkanLibraries, vulkanManifest},
	{"vulkan/implicit_layer.d/nvidia_layers.json", vulkanLibraries, ""},
	{"vulkansc/icd.d/nvidia_icd_vksc.json", []string{"libnvidia-vksc-core.so.1"}, ""},
	{"glvnd/egl_vendor.d/10_nvidia.json", []string{"libEGL_nvidia.so.0"}, eglManifest},
	{"egl/egl_external_platform.d/09_nvidia_wayland2.json", []string{"libnvidia-egl-wayland2.so.1"}, eglManifest},
	{"egl/egl_external_platform.d/10_nvidia_wayland.json", []string{"libnvidia-egl-wayland.so.1"}, eglManifest},
	{"egl/egl_external_platform.d/15_nvidia_gbm.json", []string{"libnvidia-egl-gbm.so.1"}, eglManifest},
	{"egl/egl_external_platform.d/20_nvidia_xcb.json", []string{"libnvidia-egl-xcb.so.1"}, eglManifest},
	{"egl/egl_external_platform.d/20_nvidia_xlib.json", []string{"libnvidia-egl-xlib.so.1"}, eglManifest},
	{"OpenCL/vendors/nvidia.icd", []string{"libnvidia-opencl.so.1"}, "%s"},
}

// libraryDirectory matches the directory part of a manifest's library paths.
var libraryDirectory = regexp.MustCompile(`("library_path"\s*:\s*")[^"]*/`)

func (s *search) findData() {
	places := s.ownPlaces(func(l *hostLayout) []string { return l.data })
	unpacked := s.ownPlaces(func(l *hostLayout) []string { return l.unpacked })
	for _, m := range manifests {
		if file := s.findManifest(m, places, unpacked); len(file.Content) > 0 {
			s.Data = append(s.Data, file)
		}
	}
	for _, name := range []string{optixData, "nvidia-application-profiles-" + s.version + "-rc"} {
		if source := first(s.file, slices.Concat(s.libraryDirs, places, unpacked), path.Join("nvidia", name), name); source != "" {
			s.Data = append(s.Data, File{Name: path.Join("nvidia", name), Source: source})
		}
	}
}

// findManifest returns a file with no content if there is nothing for the manifest to name.
func (s *search) findManifest(m manifest, places, unpacked []place) File {
	file := File{Name: m.name}
	usable := slices.IndexFunc(m.libraries, func(name string) bool { return s.loadable[name] })
	if usable < 0 {
		return file
	}
	if stem, isJSON := strings.CutSuffix(m.name, ".json"); isJSON {
		// Talos keeps the layers with the ICD.
		beside := strings.Replace(m.name, "implicit_layer.d", "icd.d", 1)
		file.Source = cmp.Or(first(s.file, places, m.name, stem+"."+s.machine.String()+".json", beside), first(s.file, unpacked, path.Base(m.name)))
	}
	if file.Source != "" {
		content, err := s.root.ReadFile(file.Source, maxManifestSize)
		s.reject(err)
		// A bare SONAME holds wherever the libraries are mounted.
		file.Content = libraryDirectory.ReplaceAll(content, []byte("$1"))
	}
	for _, library := range m.libraries {
		if !s.loadable[library] {
			file.Content = bytes.ReplaceAll(file.Content, []byte(library), []byte(m.libraries[usable]))
		}
	}
	if len(file.Content) == 0 && m.fallback != "" {
		file.Source, file.Content = "", fmt.Appendf(nil, m.fallback+"\n", m.libraries[usable])
	}
	return file
}

// outputClass makes an X server with no configuration choose the driver. The
// host's own such file names the host's module directories.
const outputClass = `Section "OutputClass"
	Identifier "nvidia"
	MatchDriver "nvidia-drm"
	Driver "nvidia"
EndSection
`

func (s *search) findWine() {
	for _, p := range s.libraryDirs {
		s.takeWine(p, layout.WineDir)
	}
}

// takeWine takes the Windows files in a directory and under it. It follows no link to a directory, and so ends.
func (s *search) takeWine(lib place, dir string) {
	for _, entry := range s.entries(lib.under(dir), map[string]bool{}) {
		file := path.Join(dir, entry.Name())
		name := path.Join(layout.Lib, file)
		switch {
		case entry.IsDir():
			s.takeWine(lib, file)
		case path.Ext(name) != ".dll" && path.Ext(name) != ".exe":
		case !slices.ContainsFunc(s.Desktop, func(known File) bool { return known.Name == name }):
			if source := s.file(lib, file); source != "" {
				s.Desktop = append(s.Desktop, File{Name: name, Source: source})
			}
		}
	}
}

// findXorg takes the X driver, whose name has no version, only beside a GLX module of the driver's version.
func (s *search) findXorg() {
	places := s.ownPlaces(func(l *hostLayout) []string { return l.xorg })
	for _, p := range s.libraryDirs {
		places = append(places, p, p.under("nvidia/xorg"), p.under("xorg/modules/drivers"), p.under("xorg/modules/extensions"))
	}
	const glxLink = "libglxserver_nvidia.so"
	glx, ok := s.xorgModule(places, "extensions", glxLink+"."+s.version)
	if !ok {
		return
	}
	driver, ok := s.xorgModule(places, "drivers", xorgDriver)
	if !ok {
		return
	}
	glx.Links = []string{glxLink}
	s.Desktop = append(s.Desktop, driver, glx, File{Name: path.Join(layout.Share, layout.XorgConfig), Content: []byte(outputClass)})
	const xconfig = "nvidia-xconfig"
	if source := first(s.program, s.ownPlaces(func(l *hostLayout) []string { return l.bin }), xconfig); source != "" {
		s.Desktop = append(s.Desktop, File{Name: path.Join(layout.Bin, xconfig), Source: source})
	}
}

func (s *search) xorgModule(places []place, kind, name string) (File, bool) {
	source := first(s.file, places, name)
	if source == "" {
		return File{}, false
	}
	if _, _, err := s.readLibrary(source); err != nil {
		s.reject(fmt.Errorf("%q is no usable X module: %w", source, err))
		return File{}, false
	}
	return File{Name: path.Join(layout.Lib, layout.XorgDir, kind, name), Source: source}, true
}
