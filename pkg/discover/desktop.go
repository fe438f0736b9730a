package discover

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
)

// outputClass makes an X server with no configuration choose the driver. The
// host's own such file names the host's module directories.
const outputClass = `Section "OutputClass"
	Identifier "nvidia"
	MatchDriver "nvidia-drm"
	Driver "nvidia"
EndSection
`

func (s *search) findDesktop() {
	s.findXorg()
	for _, p := range s.libraryDirs {
		wine := p.under(layout.WineDir)
		for _, entry := range s.entries(wine, map[string]bool{}) {
			name := path.Join(layout.Lib, layout.WineDir, entry.Name())
			if !strings.HasSuffix(name, ".dll") || slices.ContainsFunc(s.Desktop, func(known File) bool { return known.Name == name }) {
				continue
			}
			if source, ok := s.file(wine, entry.Name()); ok {
				s.Desktop = append(s.Desktop, File{Name: name, Source: source})
			}
		}
	}
}

// findXorg takes the X driver, whose name has no version, only with a GLX module of ours.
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
	for _, p := range s.ownPlaces(func(l *hostLayout) []string { return l.bin }) {
		const xconfig = "nvidia-xconfig"
		if source, ok := s.program(p, xconfig); ok {
			s.Desktop = append(s.Desktop, File{Name: path.Join(layout.Bin, xconfig), Source: source})
			return
		}
	}
}

func (s *search) xorgModule(places []place, kind, name string) (File, bool) {
	source := s.firstFile(places, name)
	if source == "" {
		return File{}, false
	}
	if _, _, err := s.readLibrary(source); err != nil {
		s.reject(fmt.Errorf("%q is no usable X module: %w", source, err))
		return File{}, false
	}
	return File{Name: path.Join(layout.Lib, layout.XorgDir, kind, name), Source: source}, true
}
