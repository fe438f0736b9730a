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

// otherPrograms are taken from the layout that has nvidia-smi.
var otherPrograms = []string{
	"nvidia-cuda-mps-control", "nvidia-cuda-mps-server", "nvidia-debugdump",
	"nvidia-imex", "nvidia-imex-ctl", "nvidia-persistenced",
}

// findPrograms prefers an nvidia-smi that names our version to one that names
// none, and takes none that names another.
func (s *search) findPrograms() {
	var chosen place
	var chosenSource string
layouts:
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
				chosen, chosenSource = p, source
				break layouts
			case version != "":
				s.otherVersions = append(s.otherVersions, fmt.Sprintf("%s in %s", version, path.Dir(source)))
			case chosenSource == "":
				chosen, chosenSource = p, source
			}
		}
	}
	if chosenSource == "" {
		return
	}
	s.Programs = []File{{Name: smiName, Source: chosenSource}}
	places := slices.Insert(s.places(chosen.layout, chosen.layout.bin), 0, chosen.at(path.Dir(chosenSource)))
	for _, name := range otherPrograms {
		if source := first(s.program, places, name); source != "" {
			s.Programs = append(s.Programs, File{Name: name, Source: source})
		}
	}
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
