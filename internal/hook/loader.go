package hook

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// loaderUpdate is what makes glibc and musl take the driver before the image's own files. Nil leaves a file alone.
type loaderUpdate struct {
	conf, cache, muslPath []byte
	// unreadable says why there is no cache.
	unreadable error
	// listsBakedDriver is set if the image's cache leads to a libcuda that no link will replace.
	listsBakedDriver bool
}

// planLoader puts first the given entries, which lie in dirs.
func (c *container) planLoader(dirs []string, first []ldcache.Entry) (update loaderUpdate) {
	searched, conf := c.configure(dirs)
	update.conf, update.muslPath = conf, c.muslPath(dirs)
	content, err := c.readToRewrite(ldcache.Path, int64(c.cacheLimit()))
	if update.unreadable = err; err != nil {
		return update
	}
	// A damaged cache is of no use to the loader either; the scan replaces it.
	cache, _ := ldcache.Parse(content)
	for entry := range cache.All() {
		if entry.Name == "libcuda.so.1" && c.holds(path.Dir(entry.Path)) == nil && c.root.Has(entry.Path, unix.S_IFREG) {
			update.listsBakedDriver = true
		}
	}
	if last := c.missingFrom(&cache, searched); c.mayGoOn() {
		update.cache = cache.With(c.machine, first, last)
		c.checkCacheSize(len(update.cache))
	}
	return update
}

// checkCacheSize keeps us from writing a cache that the next hook would refuse to read.
func (c *container) checkCacheSize(size int) {
	if limit := c.cacheLimit(); size > limit {
		c.noteLimit(fmt.Errorf("the libraries bring %q %w of %d bytes", ldcache.Path, rootfs.ErrLimit, limit))
	}
}

func (c *container) updateLoader(update loaderUpdate) error {
	if c.overLimit != nil {
		return c.overLimit
	}
	err := update.unreadable
	if err == nil {
		err = c.root.WriteFile(ldcache.Path, update.cache, 0o644)
	}
	if err = required(ldcache.Path, err); err == nil && update.muslPath != nil {
		err = required(c.muslPathFile(), c.root.WriteFile(c.muslPathFile(), update.muslPath, 0o644))
	}
	if err == nil && update.conf != nil {
		_ = c.root.WriteFile(mainConf, update.conf, 0o644)
	}
	return err
}

// missingFrom returns what ldconfig would add to a cache, given the directories in ld.so.conf.
func (c *container) missingFrom(cache *ldcache.Cache, configured []string) (entries []ldcache.Entry) {
	system := slices.Concat(c.builtInDirs(c.machine), []string{"/lib", "/usr/lib"})
	if c.builtInDirs(c.machine) == nil {
		system = c.machine.SystemLibDirs()
	}
	known := coveredBy(cache, c.machine)
	var candidates []candidate
	for _, dir := range c.distinct(slices.Concat(configured, system)) {
		found := c.scanWithHWCaps(dir, known)
		if set := c.holds(dir); set != nil {
			entries = append(entries, set.entriesIn(dir)...)
			found = slices.DeleteFunc(found, func(baked candidate) bool { return set.files[baked.Name] != "" })
		}
		candidates = append(candidates, found...)
	}
	for _, machine := range c.machine.WithCompanion() {
		entries = append(entries, c.withoutTakeovers(machine, candidates)...)
	}
	return entries
}

func (c *container) hasMusl() bool {
	return c.root.Has("/lib/ld-musl-"+c.machine.String()+".so.1", unix.S_IFREG)
}

func (c *container) muslPathFile() string { return "/etc/ld-musl-" + c.machine.String() + ".path" }

// muslPath extends musl's search path. It has no cache.
func (c *container) muslPath(dirs []string) []byte {
	if !c.hasMusl() {
		return nil
	}
	existing, err := c.readToRewrite(c.muslPathFile(), maxConfSize)
	if err != nil {
		return nil
	}
	if existing == nil {
		// The file replaces musl's built-in path.
		existing = []byte("/lib\n/usr/local/lib\n/usr/lib\n")
	}
	// Unlike glibc, it gives up at a file of the other word size.
	ours := lines(slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return dir == lib32Dir }))
	return []byte(ours + strings.TrimPrefix(string(existing), ours))
}

func lines(items []string) string { return strings.Join(items, "\n") + "\n" }
