package main

import (
	"bytes"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// repositories are the names under a registry.
var repositories = struct{ image, talos, chart string }{product, product + "-talos", "charts/" + product}

// localRegistry is in the names that the archives carry, and in the chart's default.
const localRegistry = "localhost"

// archiveImages makes one image for all architectures, each of one layer.
func archiveImages(repository, version string, config v1.Config, roots map[arch]tree) ([]byte, error) {
	config.Labels = map[string]string{"org.opencontainers.image.title": repository, "org.opencontainers.image.version": version}
	var images []mutate.IndexAddendum
	for _, a := range arches {
		platform := v1.Platform{OS: "linux", Architecture: a.Go}
		image, err := newImage(platform, config, roots[a])
		if err != nil {
			return nil, err
		}
		images = append(images, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	index := mutate.AppendManifests(empty.Index, images...)
	if repository == repositories.talos {
		// Talos's imager looks for its platform at the top of a layout, and nowhere below.
		return archive(repository, version, index, images...)
	}
	return archive(repository, version, index)
}

func newImage(platform v1.Platform, config v1.Config, root tree) (v1.Image, error) {
	content, err := root.tarGz()
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil },
		tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		Created: v1.Time{Time: fileTime}, OS: platform.OS, Architecture: platform.Architecture, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: fileTime}}})
}

// archive is an OCI layout in one file, with the name under which containerd imports its content.
func archive(repository, version string, content mutate.Appendable, unnamed ...mutate.IndexAddendum) ([]byte, error) {
	dir, err := os.MkdirTemp("", "layout")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	name := localRegistry + "/" + repository + ":" + version
	named := v1.Descriptor{Annotations: map[string]string{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}}
	top := append([]mutate.IndexAddendum{{Add: content, Descriptor: named}}, unnamed...)
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, top...)); err != nil {
		return nil, err
	}
	files, err := readTree(dir, "oci-layout", "index.json", "blobs/*/*")
	if err != nil {
		return nil, err
	}
	return files.tar()
}

// openArchive unpacks one of images into an empty directory, and returns them.
func openArchive(name, dir string) (v1.ImageIndex, error) {
	if err := untar(name, dir); err != nil {
		return nil, fmt.Errorf("cannot unpack %s, which make release writes: %w", name, err)
	}
	top, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, err
	}
	manifest, err := top.IndexManifest()
	if err != nil {
		return nil, err
	}
	return top.ImageIndex(manifest.Manifests[0].Digest)
}
