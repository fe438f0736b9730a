// Package specdir reads and writes the CDI specs in a host's spec directory.
package specdir

import (
	"bytes"
	"fmt"
	"path"
	"slices"

	"go.yaml.in/yaml/v3"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/cdi"
)

const (
	maxSpecSize  = 4 << 20
	maxSpecFiles = 1 << 16
)

var (
	// NVIDIAKinds are those that NVIDIA's programs write too, and Kinds all that we do.
	NVIDIAKinds = []string{cdi.KindGPU, cdi.KindManagement}
	Kinds       = []string{cdi.KindGPU, cdi.KindManagement, cdi.KindAllotted}
)

// runtimeDirs are where runtimes look by default. The CDI library has them too, but would add its file watcher to our start.
var runtimeDirs = []string{"/etc/cdi", "/var/run/cdi"}

var fileNames = map[string]string{
	cdi.KindGPU:        "nri-nvidia-driver.json",
	cdi.KindManagement: "nri-nvidia-driver-management.json",
	cdi.KindAllotted:   "nri-nvidia-driver-allotted.json",
}

// Dir is a directory of spec files. Those who change it must take turns.
type Dir struct {
	Host *rootfs.Root
	Path string
}

type File struct {
	Kind, Path string
	// Foreign is set for a spec that another program wrote.
	Foreign bool
	// Content is set for one of ours.
	Content []byte
}

// File returns where our spec of a kind goes.
func (d Dir) File(kind string) string { return path.Join(d.Path, fileNames[kind]) }

// Ours returns those of our specs that exist. It passes each path to watch before
// reading it, and has an error only if it cannot tell.
func (d Dir) Ours(watch func(string)) (files []File, failure error) {
	for _, kind := range Kinds {
		file := File{Kind: kind, Path: d.File(kind)}
		watch(file.Path)
		var err error
		if file.Content, err = d.Host.ReadFile(file.Path, maxSpecSize); rootfs.IsTransient(err) {
			return nil, err
		}
		if _, err := d.Host.Lstat(file.Path); err == nil {
			files = append(files, file)
		}
	}
	return files, nil
}

// Foreign is Ours for other programs' specs of our kinds, here and where runtimes look by default.
func (d Dir) Foreign(watch func(string)) (files []File, failure error) {
	others := slices.DeleteFunc(slices.Clone(runtimeDirs), func(dir string) bool { return layout.SamePlace(dir) == layout.SamePlace(d.Path) })
	for _, dir := range append([]string{d.Path}, others...) {
		watch(dir)
		entries, err := d.Host.ReadDir(dir, maxSpecFiles)
		if rootfs.IsTransient(err) {
			return nil, err
		}
		for _, entry := range entries {
			name, file := entry.Name(), path.Join(dir, entry.Name())
			ours := slices.ContainsFunc(Kinds, func(kind string) bool { return fileNames[kind] == name })
			if ext := path.Ext(name); ours || (ext != ".json" && ext != ".yaml") {
				continue
			}
			// Any of them may be filled or rewritten in place, which the directory does not show.
			watch(file)
			content, err := d.Host.ReadFile(file, maxSpecSize)
			if rootfs.IsTransient(err) {
				return nil, err
			}
			if kind := kindOf(content); slices.Contains(NVIDIAKinds, kind) {
				files = append(files, File{Kind: kind, Path: file, Foreign: true})
			}
		}
	}
	return files, nil
}

// kindOf reads only the kind, as the runtime may know a newer format than we do.
func kindOf(content []byte) string {
	var spec struct{ Kind string }
	if !bytes.Contains(content, []byte("nvidia.com")) || yaml.Unmarshal(content, &spec) != nil {
		return ""
	}
	return spec.Kind
}

// Write replaces our spec of a kind, atomically. Nil content removes it.
func (d Dir) Write(kind string, content []byte) (err error) {
	if content == nil {
		_, err = d.Host.RemoveAtomic(d.File(kind))
	} else if err = d.Host.WriteFileAtomic(d.File(kind), bytes.NewReader(content), 0o644); err != nil {
		// No spec is better than one with stale device numbers.
		_ = d.Host.Remove(d.File(kind))
	}
	if err != nil {
		return problem.Wrap(fmt.Errorf("cannot update the CDI specs: %w", err), d.Fix())
	}
	return nil
}

// Fix says what to do about specs that cannot be written.
func (d Dir) Fix() string {
	return fmt.Sprintf("make %q writable and give it room, or change --cdi-dir", d.Path)
}
