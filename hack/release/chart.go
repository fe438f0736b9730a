package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"sigs.k8s.io/yaml"
)

// The media types by which Helm knows a chart in a registry.
const (
	chartConfigType  = "application/vnd.cncf.helm.config.v1+json"
	chartContentType = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
)

type chart struct {
	files tree
	// metadata is Chart.yaml as JSON.
	metadata []byte
	version  string
}

func readChart() (c chart, err error) {
	c.files, err = readTree("deployments/helm/"+product, "Chart.yaml", "values.yaml", "values.schema.json", "alerts.yaml", "dashboard.json",
		"templates/[a-z]*.yaml", "templates/_*.tpl", "templates/NOTES.txt")
	if err != nil {
		return c, err
	}
	licence, err := readTree(".", "LICENSE")
	if err != nil {
		return c, err
	}
	c.files = merged(c.files, licence)
	if c.metadata, err = yaml.YAMLToJSON(c.files["Chart.yaml"].content); err != nil {
		return c, fmt.Errorf("cannot read Chart.yaml: %w", err)
	}
	var fields struct{ Version string }
	if err := json.Unmarshal(c.metadata, &fields); err != nil || !usableVersion.MatchString(fields.Version) {
		return c, fmt.Errorf("the version in Chart.yaml is %q; write it like 1.2.3 or 1.2.3-rc.1, as it is also an image's tag", fields.Version)
	}
	c.version = fields.Version
	return c, nil
}

var usableVersion = regexp.MustCompile(`^\d+\.\d+\.\d+(-[0-9A-Za-z.-]*[0-9A-Za-z])?$`)

// useImage changes the default of image.repository, and keeps the comments.
func (c chart) useImage(repository string) error {
	const values, usual = "values.yaml", "repository: " + localRegistry + "/" + product + "\n"
	before, after, found := bytes.Cut(c.files[values].content, []byte(usual))
	if !found {
		return fmt.Errorf("the chart's %s lacks the line %q, which is to name the registry; restore it", values, usual)
	}
	c.files[values] = file{content: fmt.Appendf(nil, "%srepository: %s\n%s", before, repository, after)}
	return nil
}

func (c chart) pack() ([]byte, error) { return c.files.under(product).tarGz() }

func (c chart) archive() ([]byte, error) {
	artifact, err := c.artifact()
	if err != nil {
		return nil, err
	}
	return archive(repositories.chart, c.version, artifact)
}

func (c chart) artifact() (v1.Image, error) {
	content, err := c.pack()
	if err != nil {
		return nil, err
	}
	return partial.CompressedToImage(chartArtifact{c.metadata, static.NewLayer(content, chartContentType)})
}

// chartArtifact is an image whose config is no container's, which package mutate cannot make.
type chartArtifact struct {
	config  []byte
	content v1.Layer
}

func (a chartArtifact) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }

func (a chartArtifact) RawConfigFile() ([]byte, error) { return a.config, nil }

func (a chartArtifact) LayerByDigest(digest v1.Hash) (partial.CompressedLayer, error) {
	if own, err := a.content.Digest(); err != nil || own == digest {
		return a.content, err
	}
	return static.NewLayer(a.config, chartConfigType), nil
}

func (a chartArtifact) RawManifest() ([]byte, error) {
	config, err := partial.Descriptor(static.NewLayer(a.config, chartConfigType))
	if err != nil {
		return nil, err
	}
	content, err := partial.Descriptor(a.content)
	if err != nil {
		return nil, err
	}
	return json.Marshal(v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: *config, Layers: []v1.Descriptor{*content}})
}
