package ldso

// The loader cache: /etc/ld.so.cache, and those of a Nix store.

import (
	"fmt"
	"path"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/internal/linux/rootfs"
)

// Update has the new content of the loader's files, which puts the driver first. Nil leaves a file alone.
type Update struct {
	conf, cache, muslPath []byte
	// unreadable says why there is no cache.
	unreadable error
	// listsImageDriver is set if the image's cache leads to a libcuda that no link will replace.
	listsImageDriver bool
}

// PlanUpdate puts the given entries, which are in dirs, before the image's own.
func (l *Loader) PlanUpdate(dirs []string, first []ldcache.Entry) (update Update) {
	searched, conf := l.configure(dirs)
	update.conf, update.muslPath = conf, l.muslPath(dirs)
	content, err := l.ReadToRewrite(ldcache.Path, int64(l.CacheLimit()))
	if err != nil {
		update.unreadable = err
		return update
	}
	// A damaged cache is of no use to the loader either; the scan replaces it.
	cache, _ := ldcache.Parse(content)
	for entry := range cache.All() {
		if entry.Name == "libcuda.so.1" && l.filledWith(path.Dir(entry.Path)) == nil && l.HasFile(entry.Path) {
			update.listsImageDriver = true
		}
	}
	last := l.missingFrom(&cache, searched)
	if l.WithinLimits() {
		update.cache = cache.With(l.Machine, first, last)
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

// WriteUpdate replaces the loader's files, unless a limit was passed.
func (l *Loader) WriteUpdate(update Update) error {
	if l.OverLimit != nil {
		return l.OverLimit
	}
	err := update.unreadable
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
