package hook

// The files by which vendor-neutral loaders find the driver. Vulkan's lists a GPU
// once for each manifest that it reads, so each loader must come upon just one.

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// manifest is one of ours, on its way into a container.
type manifest struct {
	registry
	// name is its path under a root.
	name    string
	content []byte
	set     *librarySet
	// usual lists the directories that are searched unless a variable says otherwise.
	usual []string
	// named holds the files that a variable leads to, which must stay.
	named []string
}

// register puts a manifest once into each search that the container's loader may make.
func (c *container) register(m *manifest) {
	home, roots := m.search(c)
	for _, root := range roots {
		m.usual = append(m.usual, path.Join(root, path.Dir(m.name)))
	}
	for _, variable := range m.instead {
		c.provideOnce(m, c.pathsIn(variable), "")
	}
	c.provideOnce(m, append(c.pathsIn(m.besides), m.usual...), path.Join(home, m.name))
}

// provideOnce leaves one sound manifest among files and directories. If they have
// none, it goes where they seem to expect it, or else to the fallback.
func (c *container) provideOnce(m *manifest, unsafePlaces []string, fallback string) {
	files := c.filesIn(unsafePlaces, path.Ext(m.name))
	// A directory is listed once, and so lacks what an earlier search has put there.
	for _, file := range m.named {
		if slices.Contains(unsafePlaces, path.Dir(file)) {
			files = append(files, file)
		}
	}
	// A file on a volume, or one that a variable names, cannot be removed, so it is the one to keep.
	fixed := func(found manifestCopy) bool { return found.onVolume || slices.Contains(m.named, found.path) }
	chosen := manifestCopy{path: c.expectedIn(m, unsafePlaces, fallback)}
	if copies := c.findCopies(m, files); len(copies) > 0 {
		// Scripts mostly name the last: /usr/share and not /etc, x86_64 and not i686.
		slices.Reverse(copies)
		chosen = copies[max(0, slices.IndexFunc(copies, fixed))]
	} else if chosen.path == "" {
		return
	} else if !c.isVacant(chosen.path) {
		// Something else has our name.
		chosen.path = path.Join(path.Dir(chosen.path), "nri-"+path.Base(m.name))
	}
	if !chosen.sound {
		c.writeAsImage(chosen.path, m.content)
	}
	// A link that led nowhere may lead to the chosen one now.
	for _, found := range c.findCopies(m, files) {
		if !fixed(found) && !c.sameEntry(found.path, chosen.path) {
			c.removeManifest(found.path)
		}
	}
	if fallback != "" && !fixed(chosen) {
		c.moveIfMisplaced(m, chosen.path, unsafePlaces)
	} else {
		m.named = append(m.named, chosen.path)
	}
}

// sameEntry is true of one file that is reached through two names of its directory.
func (c *container) sameEntry(a, b string) bool {
	return path.Base(a) == path.Base(b) && c.sameFile(path.Dir(a), path.Dir(b))
}

// moveIfMisplaced finds another directory for a manifest that could not be
// written, as on a volume, or that the loader would come upon in two ways.
func (c *container) moveIfMisplaced(m *manifest, unsafeFile string, unsafePlaces []string) {
	if c.root.Has(unsafeFile, unix.S_IFREG) && !c.isReachedTwice(m, unsafeFile) {
		return
	}
	added := c.pathsIn(m.besides)
	for _, place := range slices.Backward(unsafePlaces) {
		moved := path.Join(place, path.Base(m.name))
		addedAgain := slices.Contains(m.usual, place) && (slices.Contains(added, place) || slices.Contains(added, moved))
		if addedAgain || c.sameFile(place, path.Dir(unsafeFile)) || !strings.HasSuffix(place, path.Dir(m.name)) || !c.isVacant(moved) {
			continue
		}
		if c.writeAsImage(moved, m.content); c.root.Has(moved, unix.S_IFREG) {
			c.removeManifest(unsafeFile)
			return
		}
	}
}

// isReachedTwice allows for a loader that drops repeats among its usual directories.
// It compares what a variable adds letter for letter, so that is counted in any case.
func (c *container) isReachedTwice(m *manifest, unsafeFile string) bool {
	ways := 0
	for _, place := range append(c.pathsIn(m.besides), slices.Compact(slices.Sorted(slices.Values(m.usual)))...) {
		if c.sameFile(place, path.Dir(unsafeFile)) || c.sameEntry(place, unsafeFile) {
			ways++
		}
	}
	return ways > 1
}

// expectedIn passes over a variable that names only other vendors' files, as that is a choice.
func (c *container) expectedIn(m *manifest, unsafePlaces []string, fallback string) string {
	for _, place := range unsafePlaces {
		// What is there already has been examined, and is not NVIDIA's.
		if _, err := c.root.Lstat(place); m.resembles(place) && err != nil {
			return place
		}
	}
	for _, place := range unsafePlaces {
		if fallback != "" || path.Ext(place) == path.Ext(m.name) {
			continue
		}
		foreign := func(file string) bool { return !strings.Contains(path.Base(file), "nvidia") }
		if slices.Contains(m.usual, place) || !slices.ContainsFunc(c.filesIn([]string{place}, path.Ext(m.name)), foreign) {
			return path.Join(place, path.Base(m.name))
		}
	}
	return fallback
}
