package publish

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/internal/tree"
	"nri-nvidia-driver/pkg/discover"
)

const (
	// recordFile lies at the top of a generation and describes it.
	recordFile    = "record.json"
	maxRecordSize = 4 << 20
)

// Generation is one published driver.
type Generation struct {
	// Dir is its host path.
	Dir string `json:"-"`

	Version string           `json:"version"`
	Load    uint64           `json:"load"`
	Install discover.Install `json:"install"`
	// Serial orders the generations of one load of the module.
	Serial int `json:"serial"`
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

// Tree returns the host path of what containers mount.
func (g *Generation) Tree() string { return path.Join(g.Dir, "usr") }

// NVML returns the host path of the published libnvidia-ml.
func (g *Generation) NVML() string { return path.Join(g.Tree(), tree.Lib, g.Install.NVML().Name) }

// contents maps paths in a generation to the files that belong there.
func contents(install *discover.Install) map[string]discover.File {
	files := map[string]discover.File{}
	for dir, list := range map[string][]discover.File{tree.Bin: install.Programs, tree.Lib: install.Libraries, tree.Share: install.Data} {
		for _, file := range list {
			files[path.Join("usr", dir, file.Name)] = file
		}
	}
	return files
}

// Generations lists the host paths of all generations, sound or not.
func (s *State) Generations() []string {
	entries, _ := s.root.ReadDir(tree.Generations, maxStateEntries)
	dirs := make([]string, len(entries))
	for i, entry := range entries {
		dirs[i] = path.Join(s.dir, tree.Generations, entry.Name())
	}
	return dirs
}

// Adopt returns the latest sound generation of a loaded module, or nil. Its
// mounts keep the files alive even if the host has deleted them since.
func (s *State) Adopt(module *discover.Module) *Generation {
	var best *Generation
	for _, dir := range s.Generations() {
		g, err := readGeneration(s.host, dir)
		if err == nil && g.Version == module.Version && g.Load == module.Load && (best == nil || g.Serial > best.Serial) {
			best = g
		}
	}
	return best
}

// Release unmounts and removes a generation.
func (s *State) Release(dir string) error {
	for {
		info, err := s.host.Lstat(dir)
		if err != nil || !info.IsMountRoot() {
			return s.host.RemoveAll(dir, maxStateEntries)
		}
		if err := detach(s.host, dir); err != nil {
			return err
		}
	}
}

// readGeneration reads and checks the generation at a host path.
func readGeneration(host *rootfs.Root, dir string) (*Generation, error) {
	g := &Generation{Dir: dir}
	record, err := host.ReadFile(path.Join(dir, recordFile), maxRecordSize)
	if err == nil {
		err = json.Unmarshal(record, g)
	}
	if err == nil && g.Install.NVML().Name == "" {
		err = errors.New("its record names no NVML")
	}
	if err != nil {
		return nil, err
	}
	return g, g.check(host, dir)
}

// check verifies, bind by bind, that the usr under a host path is g's.
func (g *Generation) check(host *rootfs.Root, dir string) error {
	if err := checkSealed(host, path.Join(dir, "usr")); err != nil {
		return err
	}
	for name, file := range contents(&g.Install) {
		published := path.Join(dir, name)
		info, err := host.Lstat(published)
		if want, bound := g.Binds[name]; err == nil && bound {
			if err = checkSealed(host, published); identify(info) != want {
				err = fmt.Errorf("%q is not the file that was published", published)
			}
		}
		for _, link := range file.Links {
			if target, _ := host.Readlink(path.Join(path.Dir(published), link)); target != file.Name {
				err = fmt.Errorf("link %q is damaged", link)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func checkSealed(host *rootfs.Root, mount string) error {
	const want = unix.ST_RDONLY | unix.ST_NOSUID | unix.ST_NODEV
	return host.WithHandle(mount, func(fd int) error {
		var stat unix.Statfs_t
		if err := unix.Fstatfs(fd, &stat); err != nil || stat.Flags&(want|unix.ST_NOEXEC) == want {
			return err
		}
		return fmt.Errorf("%q has lost its mount flags", mount)
	})
}
