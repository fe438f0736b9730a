package hook

// Recognising the container's own manifests for NVIDIA.

import (
	"bytes"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/rootfs"
)

const maxManifestSize = 64 << 10

// resembles tells by its name alone whether a file is meant to be this manifest.
func (m *manifest) resembles(unsafePath string) bool {
	theirs, ours := strings.ToLower(path.Base(unsafePath)), path.Base(m.name)
	if m.severalKinds {
		return strings.TrimLeft(theirs, "0123456789") == strings.TrimLeft(ours, "0123456789")
	}
	return path.Ext(theirs) == path.Ext(ours) && strings.Contains(theirs, "nvidia") &&
		strings.Contains(theirs, "layer") == strings.Contains(ours, "layer")
}

// manifestCopy is a file of the container's that does the job of one of ours.
type manifestCopy struct {
	path string
	// sound is set if it can stay as it is.
	sound, onVolume bool
}

func (c *container) findCopies(m *manifest, unsafeFiles []string) (copies []manifestCopy) {
	for _, file := range unsafeFiles {
		if found, ok := c.examine(m, file); ok {
			copies = append(copies, found)
		}
	}
	return copies
}

func (c *container) filesIn(unsafePlaces []string, extension string) (unsafeFiles []string) {
	for _, place := range unsafePlaces {
		if path.Ext(place) == extension {
			unsafeFiles = append(unsafeFiles, place)
			continue
		}
		entries := c.listThrough(c.withVolumes, place)
		for _, entry := range slices.SortedFunc(slices.Values(entries), rootfs.ByName) {
			if path.Ext(entry.Name()) == extension {
				unsafeFiles = append(unsafeFiles, path.Join(place, entry.Name()))
			}
		}
	}
	return unsafeFiles
}

func (c *container) examine(m *manifest, unsafeFile string) (found manifestCopy, isCopy bool) {
	info, err := c.root.Lstat(unsafeFile)
	if onVolume(err) {
		// A volume's files are never opened: a link could lead to one of the kernel's.
		info, err := c.withVolumes.Stat(unsafeFile)
		return manifestCopy{unsafeFile, true, true}, err == nil && info.Is(unix.S_IFREG) && info.Size > 0 && m.resembles(unsafeFile)
	} else if err != nil {
		return found, false
	}
	content, err := c.root.ReadFile(unsafeFile, maxManifestSize)
	ourKey, ours := libraryIn(m.content)
	key, theirs := libraryIn(content)
	if theirs == "" {
		// An empty file is what a mount leaves in an image that was saved from a container.
		return manifestCopy{path: unsafeFile}, m.resembles(unsafeFile) && !errors.Is(err, rootfs.ErrLimit) && !info.Is(unix.S_IFDIR)
	}
	// Vulkan's driver is in both, and a headless image may choose EGL's.
	family := strings.NewReplacer("libEGL_nvidia", "libGLX_nvidia").Replace
	isCopy = key == ourKey && family(linkerName(path.Base(theirs))) == family(linkerName(ours))
	// A link may lead to another copy, which is about to go.
	return manifestCopy{path: unsafeFile, sound: info.Is(unix.S_IFREG) && m.set.files[theirs] != ""}, isCopy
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
