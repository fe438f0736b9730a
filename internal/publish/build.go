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
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/linux/selinux"
	"nri-nvidia-driver/pkg/discover"
)

// Build publishes the generation that a record describes, under a new name. The
// tree is finished out of sight and attached in one step, so nobody sees half of it.
func (s *State) Build(g Generation) error {
	g.Binds = map[string]identity{}
	if err := s.build(&g); err != nil {
		return fmt.Errorf("cannot publish driver %s: %w", g.Version, explainDenied(err))
	}
	return nil
}

func (s *State) build(g *Generation) error {
	files, err := newTmpfs()
	if err != nil {
		return err
	}
	defer files.Close()
	if s.label != "" {
		// As in labelAll, a refusal stops nothing.
		_ = selinux.SetLabel(files, "/", s.label)
	}
	binds := map[string]*os.File{}
	defer func() {
		for _, bind := range binds {
			bind.Close()
		}
	}()
	for name, file := range contents(&g.Install) {
		if err := writeEntry(files, name, file); err != nil {
			return err
		}
		if file.Content != nil {
			continue
		}
		if binds[name], err = readOnlyCopy(s.host, file.Source); err != nil {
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
	finished, err := s.assemble(files, binds)
	if err != nil {
		return err
	}
	defer finished.Close()
	// Not by its host path, which leads beneath the state directory once that is unmounted.
	dir := path.Join(layout.Generations, g.Version+"-"+strings.ToLower(rand.Text()[:8]))
	if err := s.root.MkdirAll(dir); err != nil {
		return err
	}
	return s.root.Attach(int(finished.Fd()), dir)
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
func (s *State) assemble(files *rootfs.Root, binds map[string]*os.File) (finished *os.File, err error) {
	scratch, err := s.root.RealPath("/")
	if err != nil {
		return nil, err
	}
	err = inPrivateNamespace(func() error {
		if err := unix.MoveMount(files.FD(), "", unix.AT_FDCWD, scratch, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return os.NewSyscallError("move_mount", err)
		}
		for name, bind := range binds {
			if err := files.Attach(int(bind.Fd()), name); err != nil {
				return err
			}
		}
		finished, err = readOnlyCopy(files, "/")
		return err
	})
	return finished, err
}
