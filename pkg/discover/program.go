package discover

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"

	"nri-nvidia-driver/internal/linux/elffile"
)

const (
	smiName        = "nvidia-smi"
	maxProgramSize = 64 << 20
)

// otherPrograms are taken from the layout that has nvidia-smi, or else from the one that has NVML.
var otherPrograms = []string{
	"nvidia-cuda-mps-control", "nvidia-cuda-mps-server", "nvidia-debugdump",
	"nvidia-imex", "nvidia-imex-ctl", "nvidia-pcc", "nvidia-persistenced",
}

func (s *search) findPrograms() {
	s.Programs = []File{}
	var places []place
	if at, source, others := s.findSMI(); source != "" {
		s.Programs = append(s.Programs, File{Name: smiName, Source: source})
		places = slices.Insert(s.places(at.layout, at.layout.bin), 0, at.at(path.Dir(source)))
	} else if len(others) > 0 {
		// The other programs name no version, and are as likely to be that driver's.
		s.otherVersions = append(s.otherVersions, others...)
		s.reject(fmt.Errorf("%q is of driver %s", path.Join(others[0].dir, smiName), others[0].version))
	} else {
		places = s.ownPlaces(func(l *hostLayout) []string { return l.bin })
	}
	for _, name := range otherPrograms {
		if source := first(s.program, places, name); source != "" {
			s.Programs = append(s.Programs, File{Name: name, Source: source})
		}
	}
}

// findSMI prefers an nvidia-smi that names our version to one that names
// none, and takes none that names another.
func (s *search) findSMI() (at place, chosen string, others []otherVersion) {
	for i := range s.layouts {
		for _, p := range s.places(&s.layouts[i], s.layouts[i].bin) {
			source := s.program(p, smiName)
			if source == "" {
				continue
			}
			content, err := s.root.ReadFile(source, maxProgramSize)
			s.reject(err)
			switch version := embeddedVersion(content, s.version); {
			case err != nil:
			case version == s.version:
				return p, source, nil
			case version != "":
				others = append(others, otherVersion{version, path.Dir(source)})
			case chosen == "":
				at, chosen = p, source
			}
		}
	}
	return at, chosen, others
}

func (s *search) program(p place, name string) string {
	source := s.file(p, name)
	if source == "" {
		return ""
	}
	_, done, err := elffile.Open(s.root, source, s.machine)
	done()
	if info, _ := s.lstat(source); err == nil && info.Mode&0o111 == 0 {
		err = errors.New("not executable")
	}
	if err != nil {
		s.reject(fmt.Errorf("%q is no usable program: %w", source, err))
		return ""
	}
	return source
}

// embeddedVersion returns the driver version that a program holds as a string,
// since its file name has none. Of several, it returns the wanted one.
func embeddedVersion(program []byte, wanted string) string {
	if bytes.Contains(program, []byte(wanted+"\x00")) {
		return wanted
	}
	form := regexp.MustCompile(`^\d{3}\.\d{2,3}(\.\d{2})?$`)
	for text := range bytes.SplitSeq(program, []byte{0}) {
		if len(text) >= len("535.98") && len(text) <= len("580.105.08") && form.Match(text) {
			return string(text)
		}
	}
	return ""
}
