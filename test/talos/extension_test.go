package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/match"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/siderolabs/talos/pkg/archiver"
	"github.com/siderolabs/talos/pkg/machinery/extensions"
)

const repo = "../.."

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// unpackExtensions takes the steps of Talos's imager, for each architecture.
func unpackExtensions(t *testing.T) (dirs map[string]string) {
	archive, unpacked := repo+"/dist/nri-nvidia-driver-talos.tar", t.TempDir()
	if output, err := exec.Command("tar", "-xf", archive, "-C", unpacked).CombinedOutput(); err != nil {
		t.Fatalf("make release writes the extension: %v: %s", err, output)
	}
	dirs = map[string]string{}
	for _, arch := range []string{"amd64", "arm64"} {
		top, err := layout.ImageIndexFromPath(unpacked)
		must(t, err)
		images, err := partial.FindImages(top, match.Platforms(v1.Platform{OS: "linux", Architecture: arch}))
		if must(t, err); len(images) != 1 {
			t.Fatalf("the top of the layout has %d images for %s", len(images), arch)
		}
		dirs[arch] = t.TempDir()
		must(t, archiver.Untar(t.Context(), mutate.Extract(images[0]), dirs[arch], nil))
	}
	return dirs
}

func TestExtensionPassesTheValidatorAndHasContainerdStartUs(t *testing.T) {
	dirs := unpackExtensions(t)
	for _, arch := range []string{"amd64", "arm64"} {
		extension, err := extensions.Load(dirs[arch])
		must(t, err)
		must(t, extension.Validate(extensions.WithValidateConstraints(), extensions.WithValidateContents()))
		if version := extension.Manifest.Metadata.Version; !strings.Contains(read(t, repo+"/deployments/helm/nri-nvidia-driver/Chart.yaml"), " "+version+"\n") {
			t.Errorf("its version is %q", version)
		}

		root := stockRoot(t)
		must(t, os.CopyFS(root, os.DirFS(extension.RootfsPath())))
		nri := effectiveNRI(t, root)
		info, err := os.Stat(filepath.Join(root, nri.PluginPath, "90-nri-nvidia-driver"))
		if must(t, err); nri.Disable || info.Mode()&0o100 == 0 {
			t.Errorf("containerd has %+v, and the plugin the mode %s", nri, info.Mode())
		}
	}
}
