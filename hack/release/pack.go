package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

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
	notices, err := makeNotices(builds, toolchain)
	if err != nil {
		return err
	}

	images, extensions := map[arch]tree{}, map[arch]tree{}
	// The Dockerfile has the same settings.
	runnable := v1.Config{Entrypoint: []string{"/usr/bin/" + product}, Env: []string{"PATH=/usr/bin"}}
	makers := map[string]func() ([]byte, error){
		imageArchive: func() ([]byte, error) { return archiveImages(repositories.image, chart.version, runnable, images) },
		talosArchive: func() ([]byte, error) {
			return archiveImages(repositories.talos, chart.version, v1.Config{}, extensions)
		},
		chartArchive: chart.archive,
		chartPackage: chart.pack,
	}
	for name, source := range examples {
		makers[name] = func() ([]byte, error) { return os.ReadFile("deployments/" + source) }
	}
	for _, name := range []string{"flux.yaml", "argocd.yaml"} {
		makers[name] = func() ([]byte, error) { return builds[0].example("gitops", name) }
	}
	for _, b := range builds {
		b.notices = notices
		images[b.Arch] = b.imageRoot()
		if extensions[b.Arch], err = b.talosExtension(); err != nil {
			return err
		}
		if err := keepForDockerfile(filepath.Join(programsDir, b.Arch.Go, "root.tar"), images[b.Arch]); err != nil {
			return err
		}
		makers[butaneExamples[b.Arch.Go]] = func() ([]byte, error) { return b.example("flatcar", "node.bu") }
		makers[product+"-linux-"+b.Arch.Go+".tar.gz"] = b.tarball
		makers[product+"-"+b.Arch.Go+".raw"] = func() ([]byte, error) { return b.sysext(toolchain) }
	}

	files := merged(notices)
	for name, maker := range makers {
		content, err := maker()
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		files[name] = file{content: content}
	}
	files[checksumFile] = file{content: checksums(files)}
	return writeDist(files)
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
