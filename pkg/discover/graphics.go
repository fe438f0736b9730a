package discover

import (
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
)

// manifests lists the files by which vendor-neutral loaders find the driver.
var manifests = []struct {
	name, library string
	// fallback is for hosts that install the library and no manifest. %s is the library.
	fallback string
}{
	{"vulkan/icd.d/nvidia_icd.json", "libGLX_nvidia.so.0", `{"file_format_version": "1.0.0", "ICD": {"library_path": "%s", "api_version": "1.3.0"}}`},
	{"vulkan/implicit_layer.d/nvidia_layers.json", "libGLX_nvidia.so.0", ""},
	{"glvnd/egl_vendor.d/10_nvidia.json", "libEGL_nvidia.so.0", eglManifest},
	{"egl/egl_external_platform.d/09_nvidia_wayland2.json", "libnvidia-egl-wayland2.so.1", eglManifest},
	{"egl/egl_external_platform.d/10_nvidia_wayland.json", "libnvidia-egl-wayland.so.1", eglManifest},
	{"egl/egl_external_platform.d/15_nvidia_gbm.json", "libnvidia-egl-gbm.so.1", eglManifest},
	{"egl/egl_external_platform.d/20_nvidia_xcb.json", "libnvidia-egl-xcb.so.1", eglManifest},
	{"egl/egl_external_platform.d/20_nvidia_xlib.json", "libnvidia-egl-xlib.so.1", eglManifest},
	{"OpenCL/vendors/nvidia.icd", "libnvidia-opencl.so.1", "%s"},
}

// libraryDirectory matches the directory part of a manifest's library paths.
var libraryDirectory = regexp.MustCompile(`("library_path"\s*:\s*")[^"]*/`)

func (s *search) findData() {
	places := s.ownPlaces(func(l *hostLayout) []string { return l.data })
	for _, manifest := range manifests {
		if !s.loadable[manifest.library] {
			continue
		}
		file := File{Name: manifest.name}
		if stem, isJSON := strings.CutSuffix(manifest.name, ".json"); isJSON {
			// Talos keeps the layers with the ICD.
			beside := strings.Replace(manifest.name, "implicit_layer.d", "icd.d", 1)
			file.Source = first(s.file, places, manifest.name, stem+"."+s.machine.String()+".json", beside)
		}
		if file.Source != "" {
			content, err := s.root.ReadFile(file.Source, maxManifestSize)
			s.reject(err)
			// A bare SONAME holds wherever the libraries are mounted.
			file.Content = libraryDirectory.ReplaceAll(content, []byte("$1"))
		}
		if len(file.Content) == 0 && manifest.fallback != "" {
			file.Source, file.Content = "", fmt.Appendf(nil, manifest.fallback+"\n", manifest.library)
		}
		if len(file.Content) > 0 {
			s.Data = append(s.Data, file)
		}
	}
	for _, name := range []string{"nvoptix.bin", "nvidia-application-profiles-" + s.version + "-rc"} {
		if source := first(s.file, slices.Concat(s.libraryDirs, places), path.Join("nvidia", name), name); source != "" {
			s.Data = append(s.Data, File{Name: path.Join("nvidia", name), Source: source})
		}
	}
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
		wine := p.under(layout.WineDir)
		for _, entry := range s.entries(wine, map[string]bool{}) {
			name := path.Join(layout.Lib, layout.WineDir, entry.Name())
			if !strings.HasSuffix(name, ".dll") || slices.ContainsFunc(s.Desktop, func(known File) bool { return known.Name == name }) {
				continue
			}
			if source := s.file(wine, entry.Name()); source != "" {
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
	driver, ok := s.xorgModule(places, "drivers", "nvidia_drv.so")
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
