package main

import (
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// publisher holds the options of make publish. Errors name them as its variables.
type publisher struct {
	registry, key       string
	insecure, overwrite bool
}

// artifact is an image or an index, and where it goes.
type artifact struct {
	tag     name.Tag
	content manifest
}

type manifest interface {
	remote.Taggable
	Digest() (v1.Hash, error)
}

var credentials = remote.WithAuthFromKeychain(authn.DefaultKeychain)

func publish(args []string) error {
	var p publisher
	flags := flag.NewFlagSet("publish", flag.ExitOnError)
	flags.StringVar(&p.key, "key", "", "cosign's private key")
	flags.BoolVar(&p.insecure, "insecure", false, "allow plain HTTP")
	flags.BoolVar(&p.overwrite, "overwrite", false, "replace a version that is published with other content")
	if err := flags.Parse(args); err != nil {
		return err
	}
	p.registry = strings.ToLower(strings.Trim(flags.Arg(0), " /"))
	work, err := os.MkdirTemp("", "publish")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	artifacts, err := p.gather(work)
	if err != nil {
		return err
	}
	// All that can be known beforehand, so that a failure publishes nothing.
	if err := p.checkKey(); err != nil {
		return err
	}
	for _, a := range artifacts {
		if err := p.checkFree(a); err != nil {
			return err
		}
	}
	for _, a := range artifacts {
		if err := p.push(a); err != nil {
			return err
		}
	}
	return nil
}

// gather has the chart last, so that nobody can install it before its image is there.
func (p publisher) gather(work string) ([]artifact, error) {
	chart, err := readChart()
	if err != nil {
		return nil, err
	}
	var artifacts []artifact
	for _, source := range [][2]string{{repositories.image, imageArchive}, {repositories.talos, talosArchive}} {
		tag, err := p.tag(source[0], chart.version)
		if err != nil {
			return nil, err
		}
		dir, err := os.MkdirTemp(work, "")
		if err != nil {
			return nil, err
		}
		index, err := openArchive(filepath.Join(distDir, source[1]), dir)
		if err != nil {
			return nil, err
		}
		artifacts = append(artifacts, artifact{tag, index})
	}
	tag, err := p.tag(repositories.chart, chart.version)
	if err == nil {
		err = chart.useImage(p.registry + "/" + repositories.image)
	}
	if err != nil {
		return nil, err
	}
	content, err := chart.artifact()
	return append(artifacts, artifact{tag, content}), err
}

func (p publisher) tag(repository, version string) (name.Tag, error) {
	// Strictly, as a name with no host would otherwise go to Docker Hub.
	options := []name.Option{name.StrictValidation}
	if p.insecure {
		options = append(options, name.Insecure)
	}
	tag, err := name.NewTag(p.registry+"/"+repository+":"+version, options...)
	if err != nil || strings.Contains(p.registry, "//") {
		return tag, fmt.Errorf("REGISTRY is %q; give a host and perhaps a path, with no scheme or tag, such as registry.example.com/you", p.registry)
	}
	return tag, nil
}

// checkFree guards a published version, since nodes that have its image never pull it again.
func (p publisher) checkFree(a artifact) error {
	there, err := remote.Get(a.tag, credentials)
	// Some registries deny that which does not exist yet. If they mean it, the push fails too.
	free := []int{http.StatusNotFound, http.StatusUnauthorized, http.StatusForbidden}
	if refusal, ok := errors.AsType[*transport.Error](err); ok && slices.Contains(free, refusal.StatusCode) {
		return nil
	} else if ok {
		return fmt.Errorf("cannot tell whether %s is published: %w\nTry again later", a.tag, err)
	} else if err != nil {
		return fmt.Errorf("cannot reach %s: %w\nCheck REGISTRY. For one without TLS, add INSECURE=1", a.tag.RegistryStr(), err)
	}
	ours, err := a.content.Digest()
	if err == nil && ours != there.Digest && !p.overwrite {
		return fmt.Errorf("%s is published with other content. Raise the version in Chart.yaml, or replace it with OVERWRITE=1", a.tag)
	}
	return err
}

func (p publisher) push(a artifact) error {
	digest, err := a.content.Digest()
	if err != nil {
		return err
	}
	if err := remote.Push(a.tag, a.content, credentials); err != nil {
		return fmt.Errorf("cannot push %s: %w\nCredentials are read from Docker's config.json, or from Podman's login if there is no such file", a.tag, err)
	}
	if p.key != "" {
		// A signature beside the image, which every verifier reads, and no entry in a public log.
		err = cosign("sign", "--key", p.key, "--yes", "--new-bundle-format=false", "--use-signing-config=false", "--tlog-upload=false",
			"--allow-http-registry="+strconv.FormatBool(p.insecure), a.tag.Digest(digest.String()).String())
		if err != nil {
			return fmt.Errorf("%s is pushed but not signed; publish again: %w", a.tag, err)
		}
	}
	fmt.Printf("%s@%s\n", a.tag, digest)
	return nil
}

func (p publisher) checkKey() error {
	if p.key == "" {
		return nil
	}
	if err := cosign("public-key", "--key", p.key); err != nil {
		return fmt.Errorf("cannot use KEY, which must be a private key of cosign's with its password in COSIGN_PASSWORD: %w", err)
	}
	return nil
}

func cosign(args ...string) error {
	if output, err := exec.Command("cosign", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("cosign: %w\n%s", err, output)
	}
	return nil
}
