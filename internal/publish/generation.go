// Package publish puts a discovered driver where containers can mount it, with the hook, the device nodes
// and the CDI specs. It reads and changes the host as it is told; package plan decides.
//
// Each driver becomes a generation: usr/bin, usr/lib64, usr/share and perhaps usr/lib32, with a read-only
// bind mount for each file, relative links, and a record of what was bound. A copy of the files would
// take their size in memory, where all the mounts cost a container's start about 2 ms.
package publish

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/mount"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/linux/selinux"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/pkg/discover"
)

const (
	// recordFile lies at the top of a generation and describes it.
	recordFile = "record.json"

	// Revision rises when a generation of the same files would hold more than before.
	Revision = 2
)

// Publisher works on an open state directory, which must be locked for any change.
type Publisher struct {
	*state.State
	Specs specdir.Dir
	Hook  Hook
	Log   logrus.FieldLogger
}

// Generation is one published driver.
type Generation struct {
	// Dir is its host path.
	Dir string `json:"-"`
	// TreeID tells its tree from every other, wherever that is mounted.
	TreeID rootfs.FileID `json:"-"`

	Version string           `json:"version"`
	Load    uint64           `json:"load"`
	Install discover.Install `json:"install"`
	// NoCompat is set for a node with a consumer GPU.
	NoCompat bool `json:"noCompat,omitempty"`
	// Serial orders the generations of one load of the module.
	Serial int `json:"serial"`
	// Revision is that of the release that built it.
	Revision int `json:"revision,omitempty"`
	// Label is the SELinux label that it was to get.
	Label selinux.Label `json:"label,omitempty"`
	// Binds tells, by path in the generation, which file is mounted there.
	Binds map[string]identity `json:"binds"`
}

type identity struct {
	Inode    uint64 `json:"inode"`
	Size     uint64 `json:"size"`
	Modified int64  `json:"modified"`
}

func identify(info *rootfs.Info) identity {
	return identity{info.Ino, info.Size, info.Mtime.Sec*1e9 + int64(info.Mtime.Nsec)}
}

// Fits reports whether g was published for this very load of a module.
func (g *Generation) Fits(module *discover.Module) bool {
	return g.Version == module.Version && g.Load == module.Load
}

// Tree returns the host path of what containers mount.
func (g *Generation) Tree() string { return path.Join(g.Dir, "usr") }

// NVML returns the host path of the published libnvidia-ml.
func (g *Generation) NVML() string { return path.Join(g.Tree(), layout.Lib, g.Install.NVML().Name) }

// HostHasNVML reports whether the very file that was published is still where it was found.
func (g *Generation) HostHasNVML(host *rootfs.Root) bool {
	published, err := host.Stat(g.NVML())
	found, foundErr := host.Stat(g.Install.NVML().Source)
	return err == nil && foundErr == nil && found.ID() == published.ID()
}

// Contents maps paths in a generation to the files that belong there.
func Contents(install *discover.Install) map[string]discover.File {
	files := map[string]discover.File{}
	for dir, list := range map[string][]discover.File{
		layout.Bin: install.Programs, layout.Lib: install.Libraries, layout.Share: install.Data,
		layout.Lib32: install.Libraries32, ".": install.Desktop,
	} {
		for _, file := range list {
			files[path.Join("usr", dir, file.Name)] = file
		}
	}
	return files
}

// Generations lists the host paths of all generations, sound or not.
func (p Publisher) Generations() ([]string, error) {
	entries, err := p.Root.ReadDir(state.GenerationsDir, state.MaxEntries)
	if rootfs.IsTransient(err) {
		return nil, err
	}
	dirs := make([]string, len(entries))
	for i, entry := range entries {
		dirs[i] = path.Join(p.Path, state.GenerationsDir, entry.Name())
	}
	return dirs, nil
}

func (p Publisher) Release(dir string) error {
	if err := mount.DetachAll(p.Host, dir); err != nil {
		return err
	}
	if err := p.Host.RemoveAll(dir, state.MaxEntries); err != nil {
		return err
	}
	p.Log.WithField("generation", dir).Info("released a driver that is no longer in use")
	return nil
}

// Read reads the record of the generation at a host path.
func (p Publisher) Read(dir string) (*Generation, error) {
	g := &Generation{Dir: dir}
	record, err := p.Host.ReadFile(path.Join(dir, recordFile), state.MaxRecordSize)
	if err == nil {
		err = json.Unmarshal(record, g)
	}
	if err == nil && g.Install.NVML().Name == "" {
		err = errors.New("its record names no NVML")
	}
	if err != nil {
		return nil, err
	}
	info, err := p.Host.Stat(g.Tree())
	if err != nil {
		return nil, err
	}
	g.TreeID = info.ID()
	return g, nil
}

// Outdated reports whether a generation that we built now would be better than g.
func (p Publisher) Outdated(g *Generation) bool {
	return g.Revision < Revision || (p.Label != "" && g.Label != p.Label)
}

// Check verifies, bind by bind, that the usr under a host path is g's. Its mounts
// keep the files alive even if the host has deleted them since.
func (g *Generation) Check(host *rootfs.Root, dir string) error {
	if err := checkMountFlags(host, path.Join(dir, "usr")); err != nil {
		return err
	}
	for name, file := range Contents(&g.Install) {
		published := path.Join(dir, name)
		info, err := host.Lstat(published)
		if want, bound := g.Binds[name]; err == nil && bound {
			if err = checkMountFlags(host, published); identify(info) != want {
				err = fmt.Errorf("%q is not the file that was published", published)
			}
		}
		for _, link := range file.Links {
			if target, linkErr := host.Readlink(path.Join(path.Dir(published), link)); target != path.Base(name) {
				err = cmp.Or(linkErr, fmt.Errorf("link %q is damaged", link))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func checkMountFlags(host *rootfs.Root, file string) error {
	const want = unix.ST_RDONLY | unix.ST_NOSUID | unix.ST_NODEV
	if flags, err := mount.Flags(host, file); err != nil || flags&(want|unix.ST_NOEXEC) == want {
		return err
	}
	return fmt.Errorf("%q has lost its mount flags", file)
}
