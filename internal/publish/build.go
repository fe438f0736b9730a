package publish

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/mount"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/linux/selinux"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/pkg/discover"
)

// Build publishes the generation that a record describes, under a new name. The
// tree is finished out of sight and attached in one step, so nobody sees half of it.
func (p Publisher) Build(g Generation) error {
	g.Binds, g.Revision, g.Label = map[string]identity{}, Revision, p.Label
	if err := p.build(&g); err != nil {
		return fmt.Errorf("cannot publish driver %s: %w", g.Version, state.ExplainDenied(err))
	}
	return nil
}

func (p Publisher) build(g *Generation) error {
	files, err := mount.NewTmpfs(layout.MountSource)
	if err != nil {
		return err
	}
	defer files.Close()
	if p.Label != "" {
		// A refusal stops nothing: the policy may allow the files as they are, and doctor tells.
		_ = selinux.SetLabel(files, "/", p.Label)
	}
	binds := map[string]*os.File{}
	defer func() {
		for _, bind := range binds {
			bind.Close()
		}
	}()
	for name, file := range Contents(&g.Install) {
		if err := writeEntry(files, name, file); err != nil {
			return err
		}
		if file.Content != nil {
			continue
		}
		if binds[name], err = mount.Clone(p.Host, file.Source, unix.MOUNT_ATTR_RDONLY); err != nil {
			return err
		}
		var info rootfs.Info
		err = unix.Statx(int(binds[name].Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, &info.Statx_t)
		if err != nil {
			return err
		}
		g.Binds[name] = identify(&info)
	}
	record, err := json.Marshal(g)
	if err != nil {
		return err
	}
	marker := path.Join("usr", layout.Marker)
	if err := errors.Join(files.WriteFile(recordFile, record, 0o444), files.WriteFile(marker, nil, 0o444)); err != nil {
		return err
	}
	if g.NoCompat {
		if err := files.WriteFile(path.Join("usr", layout.NoCompatMarker), nil, 0o444); err != nil {
			return err
		}
	}
	finished, err := p.assemble(files, binds)
	if err != nil {
		return err
	}
	defer finished.Close()
	// Not by its host path, which leads beneath the state directory once that is unmounted.
	dir := path.Join(state.GenerationsDir, g.Version+"-"+strings.ToLower(rand.Text()[:8]))
	if err := p.Root.MkdirAll(dir); err != nil {
		return err
	}
	return p.Root.Attach(int(finished.Fd()), dir)
}

// writeEntry writes a manifest or the place for a bind, and a library's links.
func writeEntry(files *rootfs.Root, name string, file discover.File) error {
	for _, link := range file.Links {
		if err := files.Symlink(path.Base(name), path.Join(path.Dir(name), link)); err != nil {
			return err
		}
	}
	for _, backEnd := range layout.BackEnds {
		if slices.Contains(file.Links, backEnd.Library) {
			if err := files.Symlink("../"+backEnd.Library, path.Join(path.Dir(name), backEnd.Path)); err != nil {
				return err
			}
		}
	}
	return files.WriteFile(name, file.Content, 0o444)
}

// assemble returns an unattached tree of files with the binds on it. Before
// Linux 6.15 nothing can be mounted on an unattached tree, hence the namespace.
func (p Publisher) assemble(files *rootfs.Root, binds map[string]*os.File) (finished *os.File, err error) {
	scratch, err := p.Root.RealPath("/")
	if err != nil {
		return nil, err
	}
	err = mount.InPrivateNamespace(func() error {
		if err := unix.MoveMount(files.FD(), "", unix.AT_FDCWD, scratch, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return os.NewSyscallError("move_mount", err)
		}
		for name, bind := range binds {
			if err := files.Attach(int(bind.Fd()), name); err != nil {
				return err
			}
		}
		finished, err = mount.Clone(files, "/", unix.MOUNT_ATTR_RDONLY)
		return err
	})
	return finished, err
}

// WriteSpec replaces our CDI spec of a kind. Nil content removes it.
func (p Publisher) WriteSpec(kind string, content []byte) error {
	if content != nil {
		// Write names the fix if this fails.
		_ = p.Prepare(p.Specs.File(kind), "")
	}
	return p.Specs.Write(kind, content)
}
