package icd

// Recognising the manifests for NVIDIA that the image or a volume already has.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/hook/ldso"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// maxManifestReads leaves room for each search to read each file twice.
const maxManifestReads = 2048

// resembles tells by its name alone whether a file is meant to be this manifest.
func (m *manifest) resembles(unsafePath string) bool {
	theirs, ours := strings.ToLower(path.Base(unsafePath)), path.Base(m.name)
	if m.severalKinds {
		return strings.TrimLeft(theirs, "0123456789") == strings.TrimLeft(ours, "0123456789")
	}
	return path.Ext(theirs) == path.Ext(ours) && strings.Contains(theirs, "nvidia") &&
		strings.Contains(theirs, "layer") == strings.Contains(ours, "layer")
}

// hasOurName allows for another number before it, and a machine after it.
func (m *manifest) hasOurName(unsafePath string) bool {
	stem := func(file string) string {
		name, _, _ := strings.Cut(path.Base(file), ".")
		return strings.TrimLeft(name, "0123456789_")
	}
	return m.resembles(unsafePath) && stem(unsafePath) == stem(m.name)
}

// existing is a file of the container's that does the job of one of ours.
type existing struct {
	path string
	// usable is set if it can stay as it is.
	usable, onVolume bool
}

func (m *manifest) findExisting(unsafeFiles []string) (copies []existing) {
	for _, file := range unsafeFiles {
		m.reads++
		if m.reads > maxManifestReads {
			m.RecordLimit(fmt.Errorf("%q brings the search for manifests %w of %d reads", file, rootfs.ErrLimit, maxManifestReads))
			return nil
		}
		if found, ok := m.examine(file); ok {
			copies = append(copies, found)
		}
	}
	return copies
}

func (m *manifest) filesIn(unsafePlaces []string) (unsafeFiles []string) {
	for _, place := range unsafePlaces {
		if path.Ext(place) == path.Ext(m.name) {
			unsafeFiles = append(unsafeFiles, place)
			continue
		}
		entries := m.ListIn(m.WithVolumes, place)
		for _, entry := range slices.SortedFunc(slices.Values(entries), rootfs.ByName) {
			if path.Ext(entry.Name()) == path.Ext(m.name) {
				unsafeFiles = append(unsafeFiles, path.Join(place, entry.Name()))
			}
		}
	}
	return unsafeFiles
}

func (m *manifest) examine(unsafeFile string) (found existing, isCopy bool) {
	root := m.Image
	info, err := root.Lstat(unsafeFile)
	found = existing{path: unsafeFile, onVolume: container.IsOnVolume(err)}
	if found.onVolume {
		root = m.WithVolumes
		if info, err = root.Stat(unsafeFile); err == nil && !m.IsSafeToRead(root, info) {
			return found, false
		}
	}
	if err != nil {
		return found, false
	}
	content, _ := root.ReadFile(unsafeFile, container.MaxManifestSize)
	ourKey, ours := libraryIn(m.content)
	key, theirs := libraryIn(content)
	if !strings.Contains(theirs, ".so") {
		// A mount leaves an empty file in an image that was saved from a container, and NVIDIA's template has a placeholder.
		blank := m.hasOurName(unsafeFile) && m.CanOverwrite(unsafeFile)
		damaged := path.Base(unsafeFile) == path.Base(m.name) && path.Ext(m.name) == ".json" && bytes.HasPrefix(content, []byte("{")) && !json.Valid(content)
		template := m.resembles(unsafeFile) && key == ourKey && strings.HasPrefix(theirs, "__NV_")
		return found, !found.onVolume && !info.Is(unix.S_IFDIR) && (blank || damaged || template)
	}
	// Vulkan's driver is in both, and a headless image may choose EGL's.
	family := strings.NewReplacer("libEGL_nvidia", "libGLX_nvidia").Replace
	isCopy = key == ourKey && family(ldso.LinkerName(path.Base(theirs))) == family(ldso.LinkerName(ours))
	if found.onVolume {
		found.usable = m.Libraries.Has(theirs) || m.WillExist(m.Libraries, theirs)
		return found, isCopy && found.usable
	}
	// A link may lead to another copy, which is about to go. library_arch ties it to one word size.
	namesOurs := m.Libraries.Has(theirs) && !bytes.Contains(content, []byte("library_arch"))
	found.usable = info.Is(unix.S_IFREG) && (namesOurs || (isCopy && path.IsAbs(theirs) && m.Wins(m.Libraries, ours, theirs)))
	return found, isCopy
}

// libraryIn returns the library that a manifest names, and under which key.
func libraryIn(content []byte) (key, library string) {
	type module struct {
		Path string `json:"library_path"`
	}
	var parsed struct {
		ICD, Layer module
		Layers     []module
	}
	switch text := string(bytes.TrimSpace(content)); {
	case !strings.HasPrefix(text, "{"):
		// OpenCL's is one line.
		return "", text
	case json.Unmarshal(content, &parsed) != nil:
		return "", ""
	case parsed.ICD.Path != "":
		return "ICD", parsed.ICD.Path
	case len(parsed.Layers) > 0:
		return "layer", parsed.Layers[0].Path
	}
	return "layer", parsed.Layer.Path
}
