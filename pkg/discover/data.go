package discover

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

const maxManifestSize = 64 << 10

// manifests lists the files by which vendor-neutral loaders find the driver.
var manifests = []struct {
	name, library string
	// fallback is for hosts that install the library and no manifest.
	fallback string
}{
	{"vulkan/icd.d/nvidia_icd.json", "libGLX_nvidia.so.0", `{"file_format_version": "1.0.0", "ICD": {"library_path": "libGLX_nvidia.so.0", "api_version": "1.3.0"}}`},
	{"vulkan/implicit_layer.d/nvidia_layers.json", "libGLX_nvidia.so.0", ""},
	{"glvnd/egl_vendor.d/10_nvidia.json", "libEGL_nvidia.so.0", eglManifest("libEGL_nvidia.so.0")},
	{"egl/egl_external_platform.d/09_nvidia_wayland2.json", "libnvidia-egl-wayland2.so.1", eglManifest("libnvidia-egl-wayland2.so.1")},
	{"egl/egl_external_platform.d/10_nvidia_wayland.json", "libnvidia-egl-wayland.so.1", eglManifest("libnvidia-egl-wayland.so.1")},
	{"egl/egl_external_platform.d/15_nvidia_gbm.json", "libnvidia-egl-gbm.so.1", eglManifest("libnvidia-egl-gbm.so.1")},
	{"egl/egl_external_platform.d/20_nvidia_xcb.json", "libnvidia-egl-xcb.so.1", eglManifest("libnvidia-egl-xcb.so.1")},
	{"egl/egl_external_platform.d/20_nvidia_xlib.json", "libnvidia-egl-xlib.so.1", eglManifest("libnvidia-egl-xlib.so.1")},
	{"OpenCL/vendors/nvidia.icd", "libnvidia-opencl.so.1", "libnvidia-opencl.so.1"},
}

func eglManifest(library string) string {
	return fmt.Sprintf(`{"file_format_version": "1.0.0", "ICD": {"library_path": %q}}`, library)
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
			file.Source = s.firstFile(places, manifest.name, stem+"."+s.machine.String()+".json", beside)
		}
		if file.Source != "" {
			content, err := s.root.ReadFile(file.Source, maxManifestSize)
			s.reject(err)
			// A bare SONAME holds wherever the libraries are mounted.
			file.Content = libraryDirectory.ReplaceAll(content, []byte("$1"))
		}
		if len(file.Content) == 0 && manifest.fallback != "" {
			file.Source, file.Content = "", []byte(manifest.fallback+"\n")
		}
		if len(file.Content) > 0 {
			s.Data = append(s.Data, file)
		}
	}
	for _, name := range []string{"nvoptix.bin", "nvidia-application-profiles-" + s.version + "-rc"} {
		if source := s.firstFile(slices.Concat(s.libraryDirs, places), path.Join("nvidia", name), name); source != "" {
			s.Data = append(s.Data, File{Name: path.Join("nvidia", name), Source: source})
		}
	}
}

func (s *search) firstFile(places []place, names ...string) string {
	for _, p := range places {
		for _, name := range names {
			if source, ok := s.file(p, name); ok {
				return source
			}
		}
	}
	return ""
}
