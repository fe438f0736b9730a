package publish

// What we make outside the state directory is written down first, so that
// cleanup removes that and nothing else.

import (
	"errors"
	"io/fs"
	"net/url"
	"path"
	"slices"

	"nri-nvidia-driver/internal/linux/rootfs"
)

const createdDir = "created"

func entryFor(hostPath string) string { return path.Join(createdDir, url.PathEscape(hostPath)) }

func (s *State) remember(hostPath, linkTarget string) error {
	return s.root.WriteFile(entryFor(hostPath), []byte(linkTarget), 0o644)
}

// created lists the remembered paths, each before its parent.
func (s *State) created() []string {
	entries, _ := s.root.ReadDir(createdDir, maxStateEntries)
	var paths []string
	for _, entry := range slices.Backward(entries) {
		if hostPath, err := url.PathUnescape(entry.Name()); err == nil {
			paths = append(paths, hostPath)
		}
	}
	return paths
}

// PrepareFile makes the directory of a host file that cleanup will remove.
func (s *State) PrepareFile(hostPath string) error { return s.prepare(hostPath, "") }

func (s *State) prepare(hostPath, linkTarget string) error {
	if err := s.mkdirAll(path.Dir(hostPath)); err != nil {
		return err
	}
	return s.remember(hostPath, linkTarget)
}

// mkdirAll makes a directory on the host that cleanup will remove once it is empty.
func (s *State) mkdirAll(dir string) error {
	for _, missing := range missingDirs(s.host, dir) {
		if err := s.remember(missing, ""); err != nil {
			return err
		}
	}
	return s.host.MkdirAll(dir)
}

func missingDirs(host *rootfs.Root, dir string) []string {
	var missing []string
	for ; dir != "/"; dir = path.Dir(dir) {
		if _, err := host.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		missing = append(missing, dir)
	}
	return missing
}
