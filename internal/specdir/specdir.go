// Package specdir keeps our CDI specs in a host's spec directory.
package specdir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"go.yaml.in/yaml/v3"
	cdilib "tags.cncf.io/container-device-interface/pkg/cdi"

	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/pkg/cdi"
)

const (
	maxSpecSize  = 4 << 20
	maxSpecFiles = 1 << 16
)

// Dir is a directory of spec files. Those who change it must take turns.
type Dir struct {
	Host *rootfs.Root
	Path string
}

// File is a spec on the host.
type File struct {
	Kind, Path string
	// Rival is set for a spec that another program wrote.
	Rival bool
}

func (d Dir) ours() []File {
	return []File{
		{Kind: cdi.KindGPU, Path: path.Join(d.Path, "nri-nvidia-driver.json")},
		{Kind: cdi.KindManagement, Path: path.Join(d.Path, "nri-nvidia-driver-management.json")},
	}
}

// Paths returns where our specs go.
func (d Dir) Paths() (paths []string) {
	for _, file := range d.ours() {
		paths = append(paths, file.Path)
	}
	return paths
}

// Write brings our specs up to date, atomically, and returns the specs that
// are in force. Ours of a kind is removed while a rival has that kind, as it
// would cancel one in this directory and silently override one in /etc/cdi.
func (d Dir) Write(catalog *cdi.Catalog) (files []File, failure error) {
	files = slices.DeleteFunc(d.List(), func(file File) bool { return !file.Rival })
	for _, file := range d.ours() {
		var err error
		if slices.ContainsFunc(files, func(rival File) bool { return rival.Kind == file.Kind }) {
			_, err = d.Host.RemoveAtomic(file.Path)
		} else if err = d.write(file, catalog); err == nil {
			files = append(files, file)
		}
		if failure == nil && err != nil {
			failure = fmt.Errorf("cannot update the CDI specs: %w; make %q writable and give it room, or change --cdi-dir", err, d.Path)
		}
	}
	return files, failure
}

// Remove deletes our specs.
func (d Dir) Remove() (failure error) {
	for _, file := range d.Paths() {
		_, err := d.Host.RemoveAtomic(file)
		failure = errors.Join(failure, err)
	}
	return failure
}

func (d Dir) write(file File, catalog *cdi.Catalog) error {
	spec, err := catalog.Spec(file.Kind)
	if err != nil {
		return err
	}
	content, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	if existing, _ := d.Host.ReadFile(file.Path, maxSpecSize); bytes.Equal(existing, content) {
		return nil
	}
	if err = d.Host.WriteFileAtomic(file.Path, content, 0o644); err != nil {
		// No spec is better than one with stale device numbers.
		_ = d.Host.Remove(file.Path)
	}
	return err
}

// List returns the specs of our kinds, here and in /etc/cdi.
func (d Dir) List() []File {
	var files []File
	ours := d.ours()
	for _, dir := range slices.Compact([]string{d.Path, cdilib.DefaultStaticDir}) {
		entries, _ := d.Host.ReadDir(dir, maxSpecFiles)
		for _, entry := range entries {
			name, file := entry.Name(), path.Join(dir, entry.Name())
			if i := slices.IndexFunc(ours, func(our File) bool { return path.Base(our.Path) == name }); i >= 0 {
				files = append(files, File{Kind: ours[i].Kind, Path: file})
				continue
			}
			if ext := path.Ext(name); ext != ".json" && ext != ".yaml" {
				continue
			}
			// Only the kind is read: the runtime may know a newer format than we do.
			var spec struct{ Kind string }
			content, _ := d.Host.ReadFile(file, maxSpecSize)
			if bytes.Contains(content, []byte("nvidia.com")) && yaml.Unmarshal(content, &spec) == nil && (spec.Kind == cdi.KindGPU || spec.Kind == cdi.KindManagement) {
				files = append(files, File{Kind: spec.Kind, Path: file, Rival: true})
			}
		}
	}
	return files
}
