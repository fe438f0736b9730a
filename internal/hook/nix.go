package hook

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/ldcache"
)

const (
	nixStore = "/nix/store"
)

func (c *container) hasNixStore() bool { return c.withVolumes.Has(nixStore, unix.S_IFDIR) }

// teachNix gives each glibc in the store a cache of the driver, at the path that is built
// into it. A program's run path leads it to libcuda, but does not lead libcuda to its compiler.
func (c *container) teachNix(sets []*librarySet, entries []ldcache.Entry) {
	if !c.hasNixStore() {
		return
	}
	content := ldcache.Marshal(entries)
	for _, entry := range c.list(nixStore) {
		prefix := path.Join(nixStore, entry.Name())
		if !strings.Contains(entry.Name(), "-glibc-") || !c.root.Has(prefix+"/lib/libc.so.6", unix.S_IFREG) {
			continue
		}
		// The driver's programs name the usual loader.
		if loader := prefix + "/lib/" + path.Base(c.machine.Loader()); c.root.Has(loader, unix.S_IFREG) {
			_ = c.root.AddSymlink(loader, c.machine.Loader())
		}
		if cache := prefix + ldcache.Path; c.isFree(cache) {
			_ = c.root.WriteFile(cache, content, 0o444)
		}
	}
	for _, set := range sets[1:] {
		_ = c.root.AddSymlink(set.dirs[0], layout.NixDriverDir+"-32/lib")
	}
	// Nix's OpenCL loader looks only there.
	_ = c.root.AddSymlink("/etc/OpenCL/vendors", layout.NixDriverDir+"/etc/OpenCL/vendors")
}
