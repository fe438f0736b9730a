// Package icd installs the manifests by which the Vulkan, EGL and OpenCL loaders find the driver.
// Vulkan lists a GPU once for each manifest that it reads, so each loader must find exactly one.
package icd

import (
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/hook/ldso"
)

// Installer puts the driver's manifests into a container.
type Installer struct {
	*ldso.Loader
	Libraries *ldso.Libraries
	reads     int
}

// manifest is one of the driver's.
type manifest struct {
	*Installer
	searchRules
	// name is its path under a data directory, such as vulkan/icd.d/nvidia_icd.json.
	name    string
	content []byte
	// defaultDirs are searched unless a variable says otherwise.
	defaultDirs []string
	// named holds the files that a variable leads to, which must stay.
	named []string
}

// Install puts a manifest once into each search that the container's loader may make.
func (i *Installer) Install(name string, content []byte) {
	m := &manifest{Installer: i, searchRules: loaders[path.Dir(name)], name: name, content: content}
	preferred, roots := m.searchRoots()
	for _, root := range roots {
		m.defaultDirs = append(m.defaultDirs, path.Join(root, path.Dir(name)))
	}
	for _, variable := range m.overrides {
		m.provideOnce(m.EnvPaths(variable), "")
	}
	m.provideOnce(append(m.EnvPaths(m.additive), m.defaultDirs...), path.Join(preferred, name))
}

// provideOnce leaves one usable manifest among files and directories. If they have
// none, it goes where they seem to expect it, or else to the fallback.
func (m *manifest) provideOnce(unsafePlaces []string, fallback string) {
	files := m.filesIn(unsafePlaces)
	// A directory is listed once, and so lacks what an earlier search has put there.
	for _, file := range m.named {
		if slices.Contains(unsafePlaces, path.Dir(file)) {
			files = append(files, file)
		}
	}
	// A file on a volume, or one that a variable names, cannot be removed, so it is the one to keep.
	pinned := func(found existing) bool { return found.onVolume || slices.Contains(m.named, found.path) }
	chosen := existing{path: m.expectedIn(unsafePlaces, fallback)}
	if copies := m.findExisting(files); len(copies) > 0 {
		// Scripts mostly name the last: /usr/share and not /etc, x86_64 and not i686.
		slices.Reverse(copies)
		chosen = copies[max(0, slices.IndexFunc(copies, pinned))]
	} else if chosen.path == "" {
		return
	} else if !m.CanOverwrite(chosen.path) {
		// Something else has our name.
		chosen.path = path.Join(path.Dir(chosen.path), "nri-"+path.Base(m.name))
	}
	if !chosen.usable {
		m.WriteEditable(chosen.path, m.content)
	}
	// A link that led nowhere may lead to the chosen one now.
	for _, found := range m.findExisting(files) {
		if !pinned(found) && !m.sameEntry(found.path, chosen.path) {
			m.Remove(found.path)
		}
	}
	if fallback != "" && !pinned(chosen) {
		m.moveIfMisplaced(chosen.path, unsafePlaces)
	} else {
		m.named = append(m.named, chosen.path)
	}
}

// sameEntry is true of one file that is reached through two names of its directory.
func (m *manifest) sameEntry(a, b string) bool {
	return path.Base(a) == path.Base(b) && m.SameFile(path.Dir(a), path.Dir(b))
}

// moveIfMisplaced finds another directory for a manifest that could not be
// written, as on a volume, or that the loader would find twice.
func (m *manifest) moveIfMisplaced(unsafeFile string, unsafePlaces []string) {
	if m.HasFile(unsafeFile) && !m.isReachedTwice(unsafeFile) {
		return
	}
	added := m.EnvPaths(m.additive)
	for _, place := range slices.Backward(unsafePlaces) {
		moved := path.Join(place, path.Base(m.name))
		addedAgain := slices.Contains(m.defaultDirs, place) && (slices.Contains(added, place) || slices.Contains(added, moved))
		if addedAgain || m.SameFile(place, path.Dir(unsafeFile)) || !strings.HasSuffix(place, path.Dir(m.name)) || !m.CanOverwrite(moved) {
			continue
		}
		m.WriteEditable(moved, m.content)
		if m.HasFile(moved) {
			m.Remove(unsafeFile)
			return
		}
	}
}

// isReachedTwice allows for a loader that drops repeats among its default directories.
// It does not drop what a variable adds, so that always counts.
func (m *manifest) isReachedTwice(unsafeFile string) bool {
	ways := 0
	for _, place := range append(m.EnvPaths(m.additive), slices.Compact(slices.Sorted(slices.Values(m.defaultDirs)))...) {
		if m.SameFile(place, path.Dir(unsafeFile)) || m.sameEntry(place, unsafeFile) {
			ways++
		}
	}
	return ways > 1
}

// expectedIn returns where a new manifest goes. It respects a variable that names only other vendors' files.
func (m *manifest) expectedIn(unsafePlaces []string, fallback string) string {
	for _, place := range unsafePlaces {
		if !m.resembles(place) {
			continue
		}
		// What is there already has been examined, and is not NVIDIA's.
		if _, err := m.Image.Lstat(place); err != nil {
			return place
		}
	}
	for _, place := range unsafePlaces {
		if fallback != "" || path.Ext(place) == path.Ext(m.name) {
			continue
		}
		foreign := func(file string) bool { return !strings.Contains(path.Base(file), "nvidia") }
		if slices.Contains(m.defaultDirs, place) || !slices.ContainsFunc(m.filesIn([]string{place}), foreign) {
			return path.Join(place, path.Base(m.name))
		}
	}
	return fallback
}
