package publish

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/pkg/discover"
)

const (
	// recordFile lies at the top of a generation and describes it.
	recordFile    = "record.json"
	maxRecordSize = 4 << 20

	// Revision rises when a generation of the same files would hold more than before.
	Revision = 1
)

// Generation is one published driver.
type Generation struct {
	// Dir is its host path.
	Dir string `json:"-"`
	// TreeID tells its tree from every other, wherever that is mounted.
	TreeID rootfs.FileID `json:"-"`

	Version string           `json:"version"`
	Load    uint64           `json:"load"`
	Install discover.Install `json:"install"`
	// Serial orders the generations of one load of the module.
	Serial int `json:"serial"`
	// Revision is that of the release that built it.
	Revision int `json:"revision,omitempty"`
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

// contents maps paths in a generation to the files that belong there.
func contents(install *discover.Install) map[string]discover.File {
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

// Sources maps the paths in a generation of an install to the host's files that are bound there.
func Sources(install *discover.Install) map[string]string {
	sources := map[string]string{}
	for name, file := range contents(install) {
		if file.Content == nil {
			sources[name] = file.Source
		}
	}
	return sources
}

// Sources is that of g, whose record does not keep the contents of manifests.
func (g *Generation) Sources() map[string]string {
	sources := Sources(&g.Install)
	maps.DeleteFunc(sources, func(name, _ string) bool {
		_, bound := g.Binds[name]
		return !bound
	})
	return sources
}

// GenerationsPath returns the host path of the directory that holds them.
func GenerationsPath(stateDir string) string { return path.Join(stateDir, layout.Generations) }

// Generations lists the host paths of all generations, sound or not.
func (s *State) Generations() ([]string, error) {
	entries, err := s.root.ReadDir(layout.Generations, maxStateEntries)
	if rootfs.IsTransient(err) {
		return nil, err
	}
	dirs := make([]string, len(entries))
	for i, entry := range entries {
		dirs[i] = path.Join(GenerationsPath(s.dir), entry.Name())
	}
	return dirs, nil
}

// Release unmounts and removes a generation.
func (s *State) Release(dir string) error {
	if err := detachAll(s.host, dir); err != nil {
		return err
	}
	return s.host.RemoveAll(dir, maxStateEntries)
}

// Read reads the record of the generation at a host path.
func (s *State) Read(dir string) (*Generation, error) {
	g := &Generation{Dir: dir}
	record, err := s.host.ReadFile(path.Join(dir, recordFile), maxRecordSize)
	if err == nil {
		err = json.Unmarshal(record, g)
	}
	if err == nil && g.Install.NVML().Name == "" {
		err = errors.New("its record names no NVML")
	}
	if err != nil {
		return nil, err
	}
	info, err := s.host.Stat(g.Tree())
	if err != nil {
		return nil, err
	}
	g.TreeID = info.ID()
	return g, nil
}

// Check verifies a generation. Its mounts keep the files alive even if the host has deleted them since.
func (s *State) Check(g *Generation) error { return g.check(s.host, g.Dir) }

// check verifies, bind by bind, that the usr under a host path is g's.
func (g *Generation) check(host *rootfs.Root, dir string) error {
	if err := checkMountFlags(host, path.Join(dir, "usr")); err != nil {
		return err
	}
	sweep := host.Sweep()
	defer sweep.Close()
	for name, file := range contents(&g.Install) {
		published := path.Join(dir, name)
		info, err := sweep.Lstat(published)
		if want, bound := g.Binds[name]; err == nil && bound {
			if err = checkMountFlags(host, published); identify(info) != want {
				err = fmt.Errorf("%q is not the file that was published", published)
			}
		}
		for _, link := range file.Links {
			if sound, linkErr := sweep.LinksTo(path.Join(path.Dir(published), link), path.Base(name)); !sound {
				err = cmp.Or(linkErr, fmt.Errorf("link %q is damaged", link))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func checkMountFlags(host *rootfs.Root, mount string) error {
	const want = unix.ST_RDONLY | unix.ST_NOSUID | unix.ST_NODEV
	if flags, err := mountFlags(host, mount); err != nil || flags&(want|unix.ST_NOEXEC) == want {
		return err
	}
	return fmt.Errorf("%q has lost its mount flags", mount)
}
