// Package oci writes the archives of test images, which may leave out layers that the runtime has.
package oci

import (
	"archive/tar"
	"bytes"
	_ "crypto/sha256" // for package digest
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// WriteOn makes an archive with one layer for each directory, above base layers that it leaves out. It returns all layers.
func WriteOn(w io.Writer, name string, config v1.ImageConfig, base []v1.Descriptor, layerDirs ...string) ([]v1.Descriptor, error) {
	a := archive{files: map[string][]byte{}}
	image := v1.Image{Platform: v1.Platform{OS: "linux", Architecture: runtime.GOARCH}, Config: config, RootFS: v1.RootFS{Type: "layers"}}
	manifest := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest}
	manifest.Layers = slices.Clone(base)
	for _, dir := range layerDirs {
		content, err := layer(dir)
		if err != nil {
			return nil, err
		}
		manifest.Layers = append(manifest.Layers, a.blob(v1.MediaTypeImageLayer, content))
	}
	for _, descriptor := range manifest.Layers {
		image.RootFS.DiffIDs = append(image.RootFS.DiffIDs, descriptor.Digest)
	}
	manifest.Config = a.blob(v1.MediaTypeImageConfig, encode(&a, image))
	top := a.blob(manifest.MediaType, encode(&a, manifest))
	top.Annotations = map[string]string{"io.containerd.image.name": name, v1.AnnotationRefName: name}
	a.files[v1.ImageIndexFile] = encode(&a, v1.Index{Versioned: manifest.Versioned, MediaType: v1.MediaTypeImageIndex, Manifests: []v1.Descriptor{top}})
	a.files[v1.ImageLayoutFile] = encode(&a, v1.ImageLayout{Version: v1.ImageLayoutVersion})

	out := tar.NewWriter(w)
	for _, file := range slices.Sorted(maps.Keys(a.files)) {
		headerErr := out.WriteHeader(&tar.Header{Name: file, Mode: 0o644, Size: int64(len(a.files[file]))})
		_, err := out.Write(a.files[file])
		a.err = errors.Join(a.err, headerErr, err)
	}
	return manifest.Layers, errors.Join(a.err, out.Close())
}

type archive struct {
	files map[string][]byte
	err   error
}

func (a *archive) blob(mediaType string, content []byte) v1.Descriptor {
	descriptor := v1.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(content), Size: int64(len(content))}
	a.files[blobPath(descriptor)] = content
	return descriptor
}

func blobPath(descriptor v1.Descriptor) string { return "blobs/sha256/" + descriptor.Digest.Encoded() }

func encode[T any](a *archive, value T) []byte {
	content, err := json.Marshal(value)
	a.err = errors.Join(a.err, err)
	return content
}

// Unmapped is a user that no pod's user namespace has, and the only owner that a layer keeps.
const Unmapped = 1 << 18

// layer packs a directory, owned by root and with no times, so that it is reproducible.
func layer(dir string) ([]byte, error) {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	err := filepath.Walk(dir, func(file string, info fs.FileInfo, err error) error {
		if err != nil || file == dir {
			return err
		}
		target, _ := os.Readlink(file)
		header, err := tar.FileInfoHeader(info, target)
		if err != nil {
			return err
		}
		header.Name, _ = filepath.Rel(dir, file)
		header.Uname, header.Gname, header.ModTime = "", "", time.Unix(0, 0)
		if header.Uid != Unmapped {
			header.Uid, header.Gid = 0, 0
		}
		if err := out.WriteHeader(header); err != nil || !info.Mode().IsRegular() {
			return err
		}
		content, err := os.ReadFile(file)
		if err == nil {
			_, err = out.Write(content)
		}
		return err
	})
	err = errors.Join(err, out.Close())
	return packed.Bytes(), err
}
