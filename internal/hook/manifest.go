package hook

// The files by which vendor-neutral loaders find the driver. Vulkan's lists a GPU
// once for each manifest that it reads, so each loader must come upon just one.

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/rootfs"
)

const maxManifestSize = 64 << 10

// registry says where one loader looks. Its key in registries is its directory under each root.
type registry struct {
	// home is the root for our manifest, unless the container has a better place.
	home  string
	roots func(c *container) []string
	// Each of the variables in instead replaces the search, and besides adds to it.
	instead []string
	besides string
	// severalKinds is set where NVIDIA has a manifest for each of several libraries.
	severalKinds bool
}

var registries = map[string]registry{
	"vulkan/icd.d": {
		home: "/etc", roots: xdgRoots, instead: []string{"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}, besides: "VK_ADD_DRIVER_FILES",
	},
	"vulkan/implicit_layer.d": {
		home: "/etc", roots: xdgRoots, instead: []string{"VK_IMPLICIT_LAYER_PATH"}, besides: "VK_ADD_IMPLICIT_LAYER_PATH",
	},
	"glvnd/egl_vendor.d": {
		home: "/usr/share", roots: fixedRoots("/etc", "/usr/share"),
		instead: []string{"__EGL_VENDOR_LIBRARY_FILENAMES", "__EGL_VENDOR_LIBRARY_DIRS"},
	},
	"egl/egl_external_platform.d": {
		home: "/usr/share", roots: fixedRoots("/etc", "/usr/share"), severalKinds: true,
		instead: []string{"__EGL_EXTERNAL_PLATFORM_CONFIG_FILENAMES", "__EGL_EXTERNAL_PLATFORM_CONFIG_DIRS"},
	},
	"OpenCL/vendors": {home: "/etc", roots: fixedRoots("/etc"), instead: []string{"OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"}},
}

func fixedRoots(roots ...string) func(*container) []string {
	return func(*container) []string { return roots }
}

func xdgRoots(c *container) []string {
	or := func(variable string, defaults ...string) []string {
		if dirs := c.pathsIn(variable); dirs != nil {
			return dirs
		}
		return defaults
	}
	return slices.Concat(or("XDG_CONFIG_HOME"), or("XDG_CONFIG_DIRS", "/etc/xdg"), []string{"/etc"},
		or("XDG_DATA_HOME"), or("XDG_DATA_DIRS", "/usr/local/share", "/usr/share"))
}

// manifest is one of ours, on its way into a container.
type manifest struct {
	registry
	// name is its path under a root.
	name    string
	content []byte
	set     *librarySet
	// named holds the files that a variable leads to, which must stay.
	named []string
}

// register puts a manifest once into each search that the container's loader may make.
func (c *container) register(m *manifest) error {
	for _, variable := range m.instead {
		if err := c.provideOnce(m, c.pathsIn(variable), ""); err != nil {
			return err
		}
	}
	places := c.pathsIn(m.besides)
	for _, root := range m.roots(c) {
		places = append(places, path.Join(root, path.Dir(m.name)))
	}
	return c.provideOnce(m, places, path.Join(m.home, m.name))
}

// provideOnce leaves one sound manifest among files and directories. If they have
// none, it goes where they seem to expect it, or else to the fallback.
func (c *container) provideOnce(m *manifest, unsafePlaces []string, fallback string) error {
	copies := c.findCopies(m, unsafePlaces)
	if len(copies) == 0 {
		if place := m.expectedIn(unsafePlaces, fallback); place != "" {
			copies = []manifestCopy{{path: place}}
		}
	}
	// Neither a volume's file nor one that a variable names can go, so one of those is the one.
	fixed := func(found manifestCopy) bool { return found.onVolume || slices.Contains(m.named, found.path) }
	chosen := max(0, slices.IndexFunc(copies, fixed))
	for i, found := range copies {
		var err error
		switch {
		case i == chosen && !found.sound:
			err = c.writeAsImage(found.path, m.content)
		case i != chosen && !fixed(found):
			err = extra(found.path, c.root.Remove(found.path))
		}
		if err != nil {
			return err
		}
	}
	if len(copies) == 0 {
		return nil
	}
	if fallback != "" && !fixed(copies[chosen]) {
		return c.moveIfMisplaced(m, copies[chosen].path, unsafePlaces)
	}
	m.named = append(m.named, copies[chosen].path)
	return nil
}

// moveIfMisplaced finds another directory for a manifest that could not be
// written, as on a volume, or whose directory is searched under two names.
func (c *container) moveIfMisplaced(m *manifest, unsafeFile string, unsafePlaces []string) error {
	dir := path.Dir(unsafeFile)
	isAlias := func(place string) bool { return place != dir && c.sameFile(place, dir) }
	if c.root.Has(unsafeFile, unix.S_IFREG) && !slices.ContainsFunc(unsafePlaces, isAlias) {
		return nil
	}
	for _, place := range slices.Backward(unsafePlaces) {
		if c.sameFile(place, dir) || !strings.HasSuffix(place, path.Dir(m.name)) {
			continue
		}
		moved := path.Join(place, path.Base(m.name))
		if err := c.writeAsImage(moved, m.content); err != nil {
			return err
		}
		if c.root.Has(moved, unix.S_IFREG) {
			return extra(unsafeFile, c.root.Remove(unsafeFile))
		}
	}
	return nil
}

// expectedIn passes over a variable that names only other vendors' files, as that is a choice.
func (m *manifest) expectedIn(unsafePlaces []string, fallback string) string {
	for _, place := range unsafePlaces {
		if m.resembles(place) {
			return place
		}
	}
	for _, place := range unsafePlaces {
		usual := place == path.Join("/etc", path.Dir(m.name)) || place == path.Join("/usr/share", path.Dir(m.name))
		if fallback == "" && path.Ext(place) != path.Ext(m.name) && (usual || strings.Contains(place, "nvidia")) {
			return path.Join(place, path.Base(m.name))
		}
	}
	return fallback
}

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

func (c *container) findCopies(m *manifest, unsafePlaces []string) (copies []manifestCopy) {
	type entryID struct {
		dir  rootfs.FileID
		name string
	}
	seen := map[entryID]bool{}
	for _, file := range c.filesIn(unsafePlaces, path.Ext(m.name)) {
		found, ok := c.examine(m, file)
		// One file may be reached through two names of its directory.
		if id := (entryID{c.identify(path.Dir(file)), path.Base(file)}); ok && !seen[id] {
			copies, seen[id] = append(copies, found), true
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

// writeAsImage writes a file that the image's programs can change as they could
// one of their own: it takes after what it replaces, or else after its directory.
func (c *container) writeAsImage(unsafePath string, content []byte) error {
	made, model := []string{unsafePath}, unsafePath
	info, err := c.root.Stat(model)
	for ; errors.Is(err, fs.ErrNotExist) || (onVolume(err) && model == unsafePath); info, err = c.root.Stat(model) {
		if model != unsafePath {
			made = append(made, model)
		}
		model = path.Dir(model)
	}
	if err := c.root.WriteFile(unsafePath, content, 0o644); err != nil || info == nil {
		return extra(unsafePath, err)
	}
	shared := uint32(info.Mode) & 0o022
	if info.Mode&unix.S_ISVTX != 0 || (info.Uid == 0 && info.Gid == 0 && shared == 0) {
		return nil
	}
	for i, file := range made {
		mode := shared | []uint32{0o644, 0o755}[min(i, 1)]
		// This fails for an owner that a user namespace lacks, and then root's file will do.
		_ = c.root.WithHandle(file, func(fd int) error {
			return errors.Join(unix.Fchownat(fd, "", int(info.Uid), int(info.Gid), unix.AT_EMPTY_PATH), unix.Chmod(rootfs.ProcPath(fd), mode))
		})
	}
	return nil
}
