package hook

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/ldcache"
)

// updateLoader makes glibc and musl take the given entries, which lie in dirs,
// before the image's own. explain decides what becomes of a failed write.
func (c *container) updateLoader(dirs []string, first []ldcache.Entry, explain func(string, error) error) error {
	searched, err := c.configure(dirs)
	if err != nil {
		return err
	}
	if _, err = c.root.Stat(ldcache.Path); !onVolume(err) {
		// A damaged cache is of no use to the loader either; the scan replaces it.
		cache, _ := ldcache.Parse(c.read(ldcache.Path, ldcache.MaxSize))
		last := c.missingFrom(&cache, searched)
		if c.overLimit != nil {
			return c.overLimit
		}
		err = c.root.WriteFile(ldcache.Path, cache.With(c.machine, first, last), 0o644)
	}
	if err := explain(ldcache.Path, err); err != nil {
		return err
	}
	return c.teachMusl(dirs, explain)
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

// teachMusl extends musl's search path. It has no cache.
func (c *container) teachMusl(dirs []string, explain func(string, error) error) error {
	if !c.hasMusl() {
		return nil
	}
	pathFile := "/etc/ld-musl-" + c.machine.String() + ".path"
	existing := c.read(pathFile, maxConfSize)
	if c.overLimit != nil {
		return c.overLimit
	}
	if existing == nil {
		// The file replaces musl's built-in path.
		existing = []byte("/lib\n/usr/local/lib\n/usr/lib\n")
	}
	// Unlike glibc, it gives up at a file of the other word size.
	ours := lines(slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return dir == lib32Dir }))
	return explain(pathFile, c.root.WriteFile(pathFile, []byte(ours+strings.TrimPrefix(string(existing), ours)), 0o644))
}

func lines(items []string) string { return strings.Join(items, "\n") + "\n" }
