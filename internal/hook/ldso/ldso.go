// Package ldso makes a container's dynamic loader find the driver's libraries, all in one version.
package ldso

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const nixStore = "/nix/store"

// Loader is a container's dynamic loader: glibc's, musl's or Nix's.
type Loader struct {
	*container.Container
	builtIn map[elffile.Machine][]string
	// filled holds the directories that have a link to each library.
	filled map[rootfs.FileID]*Libraries
	// links has one of those links for each target, and opened their directories.
	links  map[string]madeLink
	opened []*rootfs.Root
	// scannedBytes counts towards the limit of the cache.
	scannedBytes int
	// linkedWhole has the directories that we made links to a whole set.
	linkedWhole []string
	// backEnds wait for Finish.
	backEnds []backEnd

	loaderFiles
	holdings         map[holdingsKey]holdings
	judged, searched int
}

// New returns the loader of a container.
func New(c *container.Container) *Loader {
	return &Loader{
		Container: c, builtIn: map[elffile.Machine][]string{}, filled: map[rootfs.FileID]*Libraries{},
		links: map[string]madeLink{}, holdings: map[holdingsKey]holdings{},
	}
}

// Install links the libraries, also into the directories from LinkDirectories, and returns what is left for Finish.
func (l *Loader) Install(sets []*Libraries, toFill []string) Update {
	l.readFiles(sets)
	var entries []ldcache.Entry
	for _, set := range sets {
		entries = append(entries, l.entriesOf(set)...)
		l.linkLibraries(set, toFill)
		// Those are for the native libraries only.
		toFill = nil
	}
	for _, dir := range l.opened {
		dir.Close()
	}
	l.writeNixCaches(sets, entries)
	return l.planUpdate(sets, entries)
}

// Register makes the loader's files lead to libraries that are in place.
func (l *Loader) Register(sets []*Libraries) error {
	l.readFiles(sets)
	var entries []ldcache.Entry
	for _, set := range sets {
		entries = append(entries, l.entriesOf(set)...)
	}
	return l.writeUpdate(l.planUpdate(sets, entries))
}

// Finish links the back ends and writes the update.
func (l *Loader) Finish(update Update) error {
	l.linkBackEnds()
	err := l.writeUpdate(update)
	// A volume may cover the cache, and then the links in the default directory are enough.
	if l.filledWith(l.DefaultDir(l.Machine)) != nil && !update.listsImageDriver {
		return l.OverLimit
	}
	return err
}

// BuiltInDirs returns the directories that the image's glibc searches after its
// cache, or nil if it has none for the machine. They follow from where libc.so.6 is.
func (l *Loader) BuiltInDirs(machine elffile.Machine) []string {
	dirs, known := l.builtIn[machine]
	if known {
		return dirs
	}
	for _, dir := range machine.SystemLibDirs() {
		if _, ok := ReadLibrary(l.Image, dir+"/libc.so.6", machine); ok {
			switch top := strings.TrimPrefix(dir, "/usr"); {
			case l.SameFile(dir, "/usr/lib"):
				// As on Arch, where the other names are links to it.
				dirs = []string{"/usr/lib", "/lib"}
			case top == "/lib64" || top == "/lib":
				dirs = []string{top, "/usr" + top}
			default:
				dirs = []string{top, "/usr" + top, "/lib", "/usr/lib"}
			}
			break
		}
	}
	l.builtIn[machine] = dirs
	return dirs
}

// DefaultDir returns where a package would put a machine's libraries, or nothing if no program here could load them.
func (l *Loader) DefaultDir(machine elffile.Machine) string {
	switch dirs := l.BuiltInDirs(machine); {
	case dirs != nil:
		return "/usr" + strings.TrimPrefix(dirs[0], "/usr")
	case machine != l.Machine:
		return ""
	case l.hasMusl():
		return "/usr/lib"
	}
	return "/usr/lib64"
}

// isCompanionDir is true of a /usr/lib that holds the 32-bit libraries, as on Red Hat.
func (l *Loader) isCompanionDir(dir string) bool {
	return slices.ContainsFunc(l.Machine.WithCompanion()[1:], func(machine elffile.Machine) bool {
		theirs := l.DefaultDir(machine)
		return theirs != "" && l.SameFile(dir, theirs)
	})
}

func (l *Loader) hasMusl() bool {
	return l.HasFile("/lib/ld-musl-" + l.Machine.String() + ".so.1")
}

// HasNixStore reports whether the image or a volume has /nix/store.
func (l *Loader) HasNixStore() bool { return l.WithVolumes.Has(nixStore, unix.S_IFDIR) }
