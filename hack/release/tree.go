package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"time"
)

// tree holds files by their paths. It has no owners, times or umask to differ between runs.
type tree map[string]file

// file is a link if it has a target. Directories are implied.
type file struct {
	content    []byte
	executable bool
	target     string
	// label gives the SELinux label of the file, and of each directory above it.
	label func(name string) string
}

func (f file) attributes(name string) map[string]string {
	if f.label == nil {
		return nil
	}
	return map[string]string{"SCHILY.xattr.security.selinux": f.label(name)}
}

// readTree takes only what the patterns name, so that an editor's backup or a private file is never shipped.
func readTree(dir string, patterns ...string) (tree, error) {
	files, root := tree{}, os.DirFS(dir)
	for _, pattern := range patterns {
		names, err := fs.Glob(root, pattern)
		if err != nil || len(names) == 0 {
			return nil, errors.Join(err, fmt.Errorf("%s has no %s; restore it", dir, pattern))
		}
		for _, name := range names {
			content, err := fs.ReadFile(root, name)
			if err != nil {
				return nil, fmt.Errorf("in %s: %w", dir, err)
			}
			files[name] = file{content: content}
		}
	}
	return files, nil
}

// under returns the same files in a directory.
func (t tree) under(dir string) tree {
	moved := tree{}
	for name, f := range t {
		moved[path.Join(dir, name)] = f
	}
	return moved
}

func merged(trees ...tree) tree {
	all := tree{}
	for _, t := range trees {
		maps.Copy(all, t)
	}
	return all
}

func (t tree) names() []string { return slices.Sorted(maps.Keys(t)) }

func (t tree) tar() ([]byte, error) {
	headers := map[string]tar.Header{}
	for name, f := range t {
		header := tar.Header{Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(f.content))}
		if f.target != "" {
			header = tar.Header{Typeflag: tar.TypeSymlink, Mode: 0o777, Linkname: f.target}
		} else if f.executable {
			header.Mode = 0o755
		}
		header.PAXRecords = f.attributes(name)
		headers[name] = header
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[dir+"/"] = tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, PAXRecords: f.attributes(dir)}
		}
	}
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		header.Name, header.ModTime = name, fileTime
		if err := out.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := out.Write(t[name].content); err != nil {
			return nil, err
		}
	}
	err := out.Close()
	return packed.Bytes(), err
}

// fileTime is not 0, of which GNU tar warns.
var fileTime = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

func (t tree) tarGz() ([]byte, error) {
	plain, err := t.tar()
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	out := gzip.NewWriter(&packed)
	_, err = out.Write(plain)
	err = errors.Join(err, out.Close())
	return packed.Bytes(), err
}

// untar takes an archive of plain files and their directories.
func untar(name, dir string) error {
	content, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for archive := tar.NewReader(bytes.NewReader(content)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		body, err := io.ReadAll(archive)
		if err := errors.Join(err, root.MkdirAll(path.Dir(header.Name), 0o700), root.WriteFile(header.Name, body, 0o600)); err != nil {
			return err
		}
	}
}
