package ldso

// Finding the container's own libraries of the driver's names, which win unless they cannot work with the module.

import (
	"maps"
	"path"
	"slices"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// ownLibrary is a file that wins over the driver's.
type ownLibrary struct {
	unsafePath string
	verdict    verdict
}

// ownLibraries are by the name that each stands for.
type ownLibraries map[string]ownLibrary

// addMissing takes the names that it lacks from a later directory.
func (own ownLibraries) addMissing(unsafeDir string, later ownLibraries) {
	for name, library := range later {
		if _, known := own[name]; !known {
			own[name] = ownLibrary{path.Join(unsafeDir, library.unsafePath), library.verdict}
		}
	}
}

// holdings is what one directory has of a set's names. Its paths are relative, as it may have many.
type holdings struct {
	own      ownLibraries
	unusable []string
}

type holdingsKey struct {
	set *Libraries
	dir rootfs.FileID
}

func (l *Loader) holdingsOf(set *Libraries, unsafeDir string) holdings {
	if slices.Contains(set.dirs, unsafeDir) || slices.Contains(l.linkedWhole, unsafeDir) {
		return holdings{}
	}
	id, entries := l.ListAnywhere(unsafeDir)
	held, known := l.holdings[holdingsKey{set, id}]
	if known {
		return held
	}
	held.own = ownLibraries{}
	for _, entry := range entries {
		name := entry.Name()
		var found verdict
		switch {
		case name == layout.IndirectGLX:
		case set.Has(name):
			found = l.judge(set, name, path.Join(unsafeDir, name))
		case set.replacement(name) != "":
			found = unusable
		// A stub has only the linker's name, which the host's library may lack. ldconfig would give it its SONAME.
		case set.sonames[name] != "" && l.judge(set, set.sonames[name], path.Join(unsafeDir, name)) == unusable:
			found = unusable
		}
		if found == unusable {
			held.unusable = append(held.unusable, name)
		} else if found != harmless {
			held.own[name] = ownLibrary{name, found}
		}
	}
	// ldconfig would make the links that a copy lacks.
	for _, name := range slices.Sorted(maps.Keys(held.own)) {
		for other, target := range set.files {
			if _, taken := held.own[other]; !taken && target == set.files[name] && held.own[name].verdict == sameVersion {
				held.own[other] = held.own[name]
			}
		}
	}
	l.holdings[holdingsKey{set, id}] = held
	return held
}

// findOwn returns the first of each name in some directories.
func (l *Loader) findOwn(set *Libraries, unsafeDirs []string) ownLibraries {
	own := ownLibraries{}
	for _, dir := range unsafeDirs {
		own.addMissing(dir, l.holdingsOf(set, dir).own)
	}
	return own
}

// systemDirs returns where the loader finds a set's names with no variable, now or after an ldconfig.
func (l *Loader) systemDirs(set *Libraries) []string {
	return slices.Concat(l.cachedDirs[set], l.conf.dirs, l.BuiltInDirs(set.machine))
}

// entriesOf returns the set's entries for the cache, after those of the container's own libraries.
func (l *Loader) entriesOf(set *Libraries) (entries []ldcache.Entry) {
	own := l.findOwn(set, l.systemDirs(set))
	for _, entry := range set.entries {
		if library, ok := own[entry.Name]; ok {
			entry.Path = library.unsafePath
			entries = append(entries, entry)
		}
	}
	return append(entries, set.entries...)
}

// rank returns the driver's place in a search path: as late as can be, so that the directories which the
// container names, also after its start, come first. own is the index after the last that has a library of its own.
func (l *Loader) rank(sets []*Libraries, unsafeDirs []string) (place, own int) {
	place = len(unsafeDirs)
search:
	for i, dir := range unsafeDirs {
		for _, set := range sets {
			held := l.holdingsOf(set, dir)
			if len(held.unusable) > 0 && l.filledWith(dir) == nil {
				place = i
				break search
			} else if len(held.own) > 0 {
				own = i + 1
			}
		}
	}
	for i := own; i < place; i++ {
		dir := unsafeDirs[i]
		// A package may bring another version to the default directory, and the others have all of ours anyway.
		if filled := l.filledWith(dir); (filled != nil && !filled.partial) || slices.Contains(l.linkedWhole, dir) || l.SameFile(dir, l.DefaultDir(l.Machine)) {
			return i, own
		}
	}
	return place, own
}
