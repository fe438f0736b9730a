package cdi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"go.yaml.in/yaml/v3"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"nri-nvidia-driver/internal/rootfs"
)

const (
	maxSpecSize  = 4 << 20
	maxSpecFiles = 1 << 16
)

type kindFile struct{ kind, file string }

var kinds = []kindFile{
	{KindGPU, "nri-nvidia-driver.json"},
	{KindManagement, "nri-nvidia-driver-management.json"},
}

// Dir is a host's directory of spec files. Those who change it must take turns.
type Dir struct {
	// HostRoot is where the host's / is visible, and Path is a host path.
	HostRoot, Path string
}

// SpecFile is a spec on the host.
type SpecFile struct {
	Kind string `json:"kind"`
	Path string `json:"path"`
	// Rival is set for a spec that another program wrote.
	Rival bool `json:"rival"`
}

// Write brings our specs up to date, atomically, and returns the specs that
// are in force. Two specs that define one name cancel each other, so ours of a
// kind is removed while a rival has that kind.
func (d Dir) Write(catalog *Catalog) ([]SpecFile, error) {
	host, err := rootfs.Open(d.HostRoot)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	files := slices.DeleteFunc(d.list(host), func(file SpecFile) bool { return !file.Rival })
	var failure error
	for _, k := range kinds {
		file := path.Join(d.Path, k.file)
		if slices.ContainsFunc(files, func(rival SpecFile) bool { return rival.Kind == k.kind }) {
			_, err = remove(host, file)
		} else if err = write(host, file, catalog, k.kind); err == nil {
			files = append(files, SpecFile{Kind: k.kind, Path: file})
		}
		if failure == nil && err != nil {
			failure = fmt.Errorf("cannot update the CDI specs: %w; make %q writable and give it room, or change --cdi-dir", err, d.Path)
		}
	}
	return files, failure
}

// List returns the specs of our kinds, here and in /etc/cdi.
func (d Dir) List() ([]SpecFile, error) {
	host, err := rootfs.Open(d.HostRoot)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	return d.list(host), nil
}

// Remove deletes our specs and returns the paths of those that existed.
func (d Dir) Remove() (removed []string, failure error) {
	host, err := rootfs.Open(d.HostRoot)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	for _, k := range kinds {
		file := path.Join(d.Path, k.file)
		existed, err := remove(host, file)
		if failure = errors.Join(failure, err); existed && err == nil {
			removed = append(removed, file)
		}
	}
	return removed, failure
}

func write(host *rootfs.Root, file string, catalog *Catalog, kind string) error {
	spec, err := catalog.Spec(kind)
	if err != nil {
		return err
	}
	content, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	if existing, _ := host.ReadFile(file, maxSpecSize); bytes.Equal(existing, content) {
		return nil
	}
	if err = host.WriteFileAtomic(file, content, 0o644); err != nil {
		// No spec is better than one with stale device numbers.
		_ = host.Remove(file)
	}
	return err
}

func remove(host *rootfs.Root, file string) (existed bool, failure error) {
	for _, name := range []string{file, file + rootfs.TemporarySuffix} {
		if _, err := host.Lstat(name); err == nil {
			existed, failure = true, errors.Join(failure, host.Remove(name))
		}
	}
	return existed, failure
}

func (d Dir) list(host *rootfs.Root) []SpecFile {
	var files []SpecFile
	for _, dir := range slices.Compact([]string{d.Path, cdi.DefaultStaticDir}) {
		entries, _ := host.ReadDir(dir, maxSpecFiles)
		for _, entry := range entries {
			name, file := entry.Name(), path.Join(dir, entry.Name())
			if i := slices.IndexFunc(kinds, func(k kindFile) bool { return k.file == name }); i >= 0 {
				files = append(files, SpecFile{Kind: kinds[i].kind, Path: file})
				continue
			}
			if ext := path.Ext(name); ext != ".json" && ext != ".yaml" {
				continue
			}
			// Only the kind is read: the runtime may know a newer format than we do.
			var spec struct{ Kind string }
			content, _ := host.ReadFile(file, maxSpecSize)
			if bytes.Contains(content, []byte("nvidia.com")) && yaml.Unmarshal(content, &spec) == nil && (spec.Kind == KindGPU || spec.Kind == KindManagement) {
				files = append(files, SpecFile{Kind: spec.Kind, Path: file, Rival: true})
			}
		}
	}
	return files
}
