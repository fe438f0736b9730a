package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
)

const patchDir = "@" + repo + "/deployments/talos/"

const ownCustomization = `machine:
  files:
    - op: create
      path: ` + customization + `
      content: |
        [plugins."io.containerd.cri.v1.images"]
          discard_unpacked_layers = false
        [plugins."io.containerd.nri.v1.nri"]
          plugin_request_timeout = "7s"
`

type metal struct{}

func (metal) String() string        { return "metal" }
func (metal) RequiresInstall() bool { return true }
func (metal) InContainer() bool     { return false }

// patched is a worker's config after each patch in turn, saved and read as talosctl does.
func patched(t *testing.T, patches ...string) config.Provider {
	input, err := generate.NewInput("test", "https://127.0.0.1:6443", constants.DefaultKubernetesVersion, generate.WithInstallDisk("/dev/sda"))
	must(t, err)
	provider, err := input.Config(machine.TypeWorker)
	must(t, err)
	for _, patch := range patches {
		loaded, err := configpatcher.LoadPatches([]string{patch})
		must(t, err)
		result, err := configpatcher.Apply(configpatcher.WithConfig(provider), loaded)
		must(t, err)
		saved, err := result.Bytes()
		must(t, err)
		provider, err = configloader.NewFromBytes(saved)
		must(t, err)
	}
	_, err = provider.Validate(metal{})
	must(t, err)
	return provider
}

func bootedConfig(t *testing.T, patches ...string) string {
	root := stockRoot(t)
	writeFiles(t, root, patched(t, patches...))
	return effectiveConfig(t, root)
}

func TestEachPatchMayBeAppliedTwiceAndBesideACustomization(t *testing.T) {
	files, err := filepath.Glob(patchDir[1:] + "*.yaml")
	// That one is for the Image Factory.
	files = slices.DeleteFunc(files, func(file string) bool { return filepath.Base(file) == "schematic.yaml" })
	if must(t, err); len(files) == 0 {
		t.Fatal("there are no patches")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			patch := "@" + file
			if bootedConfig(t, patch) != bootedConfig(t, patch, patch) {
				t.Error("the second time changes containerd's config")
			}
			for _, order := range [][]string{{ownCustomization, patch, patch}, {patch, ownCustomization}} {
				if dump := bootedConfig(t, order...); !strings.Contains(dump, "discard_unpacked_layers = false") || !strings.Contains(dump, "'7s'") {
					t.Errorf("the customization is lost:\n%s", dump)
				}
			}
		})
	}
}

func TestNRIPatchChangesNothingElse(t *testing.T) {
	for _, before := range [][]string{nil, {ownCustomization}} {
		without := strings.Split(bootedConfig(t, before...), "\n")
		var changed []string
		for i, line := range strings.Split(bootedConfig(t, append(before, patchDir+"nri.yaml")...), "\n") {
			if line != without[i] && !strings.HasPrefix(line, "imports =") {
				changed = append(changed, strings.TrimSpace(line))
			}
		}
		root := stockRoot(t)
		writeFiles(t, root, patched(t, append(before, patchDir+"nri.yaml")...))
		if !slices.Equal(changed, []string{"disable = false"}) || effectiveNRI(t, root).Disable {
			t.Errorf("the changes are %q", changed)
		}
	}
}

func TestModulesPatchLoadsBothModules(t *testing.T) {
	var names []string
	for _, module := range patched(t, patchDir+"modules.yaml").Machine().Kernel().Modules() {
		names = append(names, module.Name())
	}
	if !slices.Contains(names, "nvidia") || !slices.Contains(names, "nvidia_uvm") {
		t.Errorf("the modules are %q", names)
	}
}
