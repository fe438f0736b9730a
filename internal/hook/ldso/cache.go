package ldso

// The loader cache: /etc/ld.so.cache, and those of a Nix store.

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// maxCachedDirs bounds the search for the container's own libraries. Any in further directories lose.
const maxCachedDirs = 64

// Update has the new content of the loader's files. Nil leaves a file alone.
type Update struct {
	conf, cache, muslPath []byte
	// listsImageDriver is set if the image's cache leads to a libcuda that no link will replace.
	listsImageDriver bool
}

// loaderFiles is what the image tells its loader.
type loaderFiles struct {
	conf  *confReader
	cache ldcache.Cache
	// unreadable says why the cache cannot be replaced.
	unreadable error
	// cachedDirs are where the cache has a set's names.
	cachedDirs map[*Libraries][]string
}

func (l *Loader) readFiles(sets []*Libraries) {
	l.conf, l.cachedDirs = readConf(l.Container), map[*Libraries][]string{}
	var content []byte
	content, l.unreadable = l.ReadToRewrite(ldcache.Path, int64(l.CacheLimit()))
	// A damaged cache is of no use to the loader either; the scan replaces it.
	l.cache, _ = ldcache.Parse(content)
	for entry := range l.cache.All() {
		for _, set := range sets {
			if entry.Flags != ldcache.Flags(set.machine) || !set.Has(entry.Name) {
				continue
			}
			if dirs, dir := l.cachedDirs[set], path.Dir(entry.Path); len(dirs) < maxCachedDirs && !slices.Contains(dirs, dir) {
				l.cachedDirs[set] = append(dirs, dir)
			}
		}
	}
}

// planUpdate puts the given entries before the image's own.
func (l *Loader) planUpdate(sets []*Libraries, first []ldcache.Entry) Update {
	var dirs []string
	for _, set := range sets {
		dirs = append(dirs, set.dirs...)
	}
	update := Update{conf: l.configure(sets, dirs), muslPath: l.muslPath(sets[0], dirs)}
	if l.unreadable != nil {
		return update
	}
	update.listsImageDriver = slices.ContainsFunc(l.cachedDirs[sets[0]], func(dir string) bool {
		return l.filledWith(dir) == nil && slices.Contains(l.holdingsOf(sets[0], dir).unusable, "libcuda.so.1")
	})
	last := l.missingFrom(&l.cache, slices.Concat(dirs, l.conf.dirs))
	if l.WithinLimits() {
		update.cache = l.cache.With(l.Machine, first, last)
		l.checkCacheSize(len(update.cache))
	}
	return update
}

// checkCacheSize keeps us from writing a cache that the next hook would refuse to read.
func (l *Loader) checkCacheSize(size int) {
	if limit := l.CacheLimit(); size > limit {
		l.RecordLimit(fmt.Errorf("the libraries bring %q %w of %d bytes", ldcache.Path, rootfs.ErrLimit, limit))
	}
}

// writeUpdate replaces the loader's files, unless a limit was passed.
func (l *Loader) writeUpdate(update Update) error {
	if l.OverLimit != nil {
		return l.OverLimit
	}
	err := l.unreadable
	if err == nil {
		err = l.Image.WriteFile(ldcache.Path, update.cache, 0o644)
	}
	err = container.ExplainWrite(ldcache.Path, err)
	if err == nil && update.muslPath != nil {
		err = container.ExplainWrite(l.muslPathFile(), l.Image.WriteFile(l.muslPathFile(), update.muslPath, 0o644))
	}
	if err == nil && update.conf != nil {
		_ = l.Image.WriteFile(mainConf, update.conf, 0o644)
	}
	return err
}

// writeNixCaches gives each glibc in the store a cache of the driver, at the path that is built
// into it. A program's run path leads it to libcuda, but does not lead libcuda to its compiler.
func (l *Loader) writeNixCaches(sets []*Libraries, entries []ldcache.Entry) {
	if !l.HasNixStore() {
		return
	}
	content := ldcache.Marshal(entries)
	for _, entry := range l.List(nixStore) {
		prefix := path.Join(nixStore, entry.Name())
		if !strings.Contains(entry.Name(), "-glibc-") || !l.HasFile(prefix+"/lib/libc.so.6") {
			continue
		}
		// The driver's programs name the usual loader.
		if loader := prefix + "/lib/" + path.Base(l.Machine.Loader()); l.HasFile(loader) {
			_ = l.Image.AddSymlink(loader, l.Machine.Loader())
		}
		cache := prefix + ldcache.Path
		if container.IsAbsent(l.Image, cache) {
			_ = l.Image.WriteFile(cache, content, 0o444)
		}
	}
	for _, set := range sets[1:] {
		_ = l.Image.AddSymlink(set.dirs[0], layout.NixDriverDir+"-32/lib")
	}
	// Nix's OpenCL loader looks only there.
	_ = l.Image.AddSymlink("/etc/OpenCL/vendors", layout.NixDriverDir+"/etc/OpenCL/vendors")
}
