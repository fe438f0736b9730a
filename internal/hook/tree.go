package hook

// Reading the published tree. That is done on the host: in the container a volume could cover part of it.

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/hook/icd"
	"nri-nvidia-driver/internal/hook/ldso"
	"nri-nvidia-driver/internal/linux/elffile"
)

// tree is the published driver. Each part waits until it has been read.
type tree struct {
	libraries func() ([]*ldso.Libraries, error)
	files     func() ([]publishedFile, error)
}

// publishedFile is any but a library.
type publishedFile struct {
	// dir is one of fileDirs, and name the path under it.
	dir, name string
	// content is read only of a file that is copied.
	content []byte
}

const wineDir, xorgDir = layout.Lib + "/" + layout.WineDir, layout.Lib + "/" + layout.XorgDir

var fileDirs = [...]string{layout.Share, layout.Bin, wineDir, xorgDir}

func (f publishedFile) isManifest() bool { return f.dir == layout.Share && icd.IsManifest(f.name) }
func (f publishedFile) isXorgConfig() bool {
	return f.dir == layout.Share && f.name == layout.XorgConfig
}

// target returns its path in the container's mount.
func (f publishedFile) target() string { return path.Join(layout.ContainerDir, f.dir, f.name) }

// readTree returns at once, so that the caller can mount the tree meanwhile.
func readTree(hostDir string, native elffile.Machine) tree {
	published := os.DirFS(hostDir)
	t := tree{
		libraries: sync.OnceValues(func() ([]*ldso.Libraries, error) { return ldso.ReadPublished(published, native) }),
		files:     sync.OnceValues(func() ([]publishedFile, error) { return readFiles(published) }),
	}
	go func() {
		_, _ = t.libraries()
		_, _ = t.files()
	}()
	return t
}

func readFiles(published fs.FS) (files []publishedFile, err error) {
	for _, dir := range fileDirs {
		err := fs.WalkDir(published, dir, func(name string, entry fs.DirEntry, err error) error {
			if name == dir && errors.Is(err, fs.ErrNotExist) {
				return nil
			} else if err != nil || entry.IsDir() {
				return err
			}
			file := publishedFile{dir: dir, name: strings.TrimPrefix(name, dir+"/")}
			if file.isManifest() || file.isXorgConfig() {
				file.content, err = fs.ReadFile(published, name)
			}
			files = append(files, file)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}
