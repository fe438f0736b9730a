package hook

// Recognising the container's own manifests for NVIDIA.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	maxManifestSize = 64 << 10
	// maxManifestReads leaves room for each search to read each file twice.
	maxManifestReads = 2048
)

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

// manifestCopy is a file of the container's that does the job of one of ours.
type manifestCopy struct {
	path string
	// sound is set if it can stay as it is.
	sound, onVolume bool
}

func (c *container) findCopies(m *manifest, unsafeFiles []string) (copies []manifestCopy) {
	for _, file := range unsafeFiles {
		if c.manifestReads++; c.manifestReads > maxManifestReads {
			c.noteLimit(fmt.Errorf("%q brings the search for manifests %w of %d reads", file, rootfs.ErrLimit, maxManifestReads))
			return nil
		}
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
	root := c.root
	info, err := root.Lstat(unsafeFile)
	if found.onVolume = onVolume(err); found.onVolume {
		root = c.withVolumes
		// Reading one of the kernel's files can block or have effects. Those take up no blocks.
		if info, err = root.Stat(unsafeFile); err == nil && info.Blocks == 0 {
			return found, false
		}
	}
	if err != nil {
		return found, false
	}
	found.path = unsafeFile
	content, _ := root.ReadFile(unsafeFile, maxManifestSize)
	ourKey, ours := libraryIn(m.content)
	key, theirs := libraryIn(content)
	if !strings.Contains(theirs, ".so") {
		// A mount leaves an empty file in an image that was saved from a container, and NVIDIA's template has a placeholder.
		blank := m.hasOurName(unsafeFile) && c.isVacant(unsafeFile)
		damaged := path.Base(unsafeFile) == path.Base(m.name) && path.Ext(m.name) == ".json" && bytes.HasPrefix(content, []byte("{")) && !json.Valid(content)
		template := m.resembles(unsafeFile) && key == ourKey && strings.HasPrefix(theirs, "__NV_")
		return found, !found.onVolume && !info.Is(unix.S_IFDIR) && (blank || damaged || template)
	}
	// Vulkan's driver is in both, and a headless image may choose EGL's.
	family := strings.NewReplacer("libEGL_nvidia", "libGLX_nvidia").Replace
	isCopy = key == ourKey && family(linkerName(path.Base(theirs))) == family(linkerName(ours))
	if found.onVolume {
		found.sound = m.set.files[theirs] != "" || c.willExist(m.set, theirs)
		return found, isCopy && found.sound
	}
	// A link may lead to another copy, which is about to go. library_arch ties it to one word size.
	found.sound = info.Is(unix.S_IFREG) && m.set.files[theirs] != "" && !bytes.Contains(content, []byte("library_arch"))
	return found, isCopy
}

// willExist reports whether a path leads to a library once all are linked.
func (c *container) willExist(set *librarySet, unsafePath string) bool {
	dir := path.Dir(unsafePath)
	linked := dir == layout.GKEDir+"/lib64" || c.sameFile(dir, c.defaultDir(c.machine)) || slices.Contains(c.otherLibDirs(set), dir)
	return (linked && set.files[path.Base(unsafePath)] != "") || c.withVolumes.Has(unsafePath, unix.S_IFREG)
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
