package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// output collects the files of a release, and the first failure in making one.
type output struct {
	files tree
	err   error
}

// add is curried, so that it takes a call's two results.
func (o *output) add(name string) func([]byte, error) {
	return func(content []byte, err error) {
		if o.files[name] = (file{content: content}); err != nil && o.err == nil {
			o.err = fmt.Errorf("%s: %w", name, err)
		}
	}
}

func pack(programsDir, toolchain string) error {
	chart, err := readChart()
	if err != nil {
		return err
	}
	builds := make([]build, len(arches))
	for i, a := range arches {
		if builds[i], err = readBuild(chart.version, a, programsDir, toolchain); err != nil {
			return err
		}
	}
	notices, err := describe(builds, toolchain)
	if err != nil {
		return err
	}

	out := output{files: merged(notices)}
	images, extensions := map[arch]tree{}, map[arch]tree{}
	for _, b := range builds {
		b.notices = notices
		images[b.Arch] = b.imageRoot()
		if extensions[b.Arch], err = b.talosExtension(); err != nil {
			return err
		}
		out.add(product + "-linux-" + b.Arch.Go + ".tar.gz")(b.tarball())
		out.add(product + "-" + b.Arch.Go + ".raw")(b.sysext(toolchain))
		if err := keepForDockerfile(filepath.Join(programsDir, b.Arch.Go, "root.tar"), images[b.Arch]); err != nil {
			return err
		}
	}
	// The Dockerfile has the same settings.
	runnable := v1.Config{Entrypoint: []string{"/usr/bin/" + product}, Env: []string{"PATH=/usr/bin"}}
	out.add(imageArchive)(archiveImages(repositories.image, chart.version, runnable, images))
	out.add(talosArchive)(archiveImages(repositories.talos, chart.version, v1.Config{}, extensions))
	out.add(chartArchive)(chart.archive())
	out.add(chartPackage)(chart.pack())
	for _, example := range []string{"flatcar/node.bu", "talos/modules.yaml", "talos/nri.yaml"} {
		out.add(strings.ReplaceAll(example, "/", "-"))(os.ReadFile("deployments/" + example))
	}
	if out.err != nil {
		return out.err
	}
	out.files[checksumFile] = file{content: checksums(out.files)}
	return writeDist(out.files)
}

func keepForDockerfile(name string, root tree) error {
	content, err := root.tar()
	if err != nil {
		return err
	}
	return os.WriteFile(name, content, 0o644)
}

// checksums is in sha256sum's format.
func checksums(files tree) (text []byte) {
	for _, name := range files.names() {
		text = fmt.Appendf(text, "%x  %s\n", sha256.Sum256(files[name].content), name)
	}
	return text
}

func writeDist(files tree) error {
	if err := os.MkdirAll(distDir, 0o755); err != nil {
		return err
	}
	for _, name := range files.names() {
		target := filepath.Join(distDir, name)
		if err := os.WriteFile(target, files[name].content, 0o644); err != nil {
			return err
		}
		fmt.Printf("%8d KiB  %s\n", (len(files[name].content)+1023)>>10, target)
	}
	return nil
}
