package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
)

const customization = "/etc/" + constants.CRICustomizationConfigPart

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	must(t, err)
	return string(content)
}

func write(t *testing.T, file, content string) {
	must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	must(t, os.WriteFile(file, []byte(content), 0o644))
}

// stockRoot has containerd's config as Talos ships it.
func stockRoot(t *testing.T) string {
	root := t.TempDir()
	write(t, root+constants.CRIContainerdConfig, read(t, repo+"/.tools/talos/source/hack/cri-containerd.toml"))
	write(t, root+"/etc/cri/conf.d/00-base.part", read(t, repo+"/.tools/talos/source/hack/cri-plugin.part"))
	return root
}

// writeFiles fails on what stops Talos 1.13 from booting, though its validator passes it.
func writeFiles(t *testing.T, root string, machine config.Provider) {
	files, err := machine.Machine().Files()
	must(t, err)
	for _, file := range files {
		_, missing := os.Stat(root + file.Path())
		switch {
		case file.Path() == customization && missing == nil:
			t.Fatalf("%s is there twice", file.Path())
		case file.Op() == "create" && file.Path() != customization && !strings.HasPrefix(file.Path(), "/var/"):
			t.Fatalf("%s is created outside /var", file.Path())
		case file.Op() == "append":
			write(t, root+file.Path(), read(t, root+file.Path())+"\n"+file.Content())
			continue
		case file.Op() == "overwrite":
			must(t, missing)
		}
		write(t, root+file.Path(), file.Content())
	}
}

type nriSettings struct {
	Disable    bool   `toml:"disable"`
	PluginPath string `toml:"plugin_path"`
}

// effectiveConfig has the real containerd read the config under a root.
func effectiveConfig(t *testing.T, root string) string {
	merged, err := mergeParts(root + "/etc/cri/conf.d")
	must(t, err)
	write(t, root+"/etc/"+constants.CRIConfig, string(merged))
	// The only paths in it are its imports.
	write(t, root+"/rooted.toml", strings.ReplaceAll(read(t, root+constants.CRIContainerdConfig), `"/`, `"`+root+"/"))
	dump, err := exec.Command(repo+"/.tools/containerd-2.2/containerd", "--config", root+"/rooted.toml", "config", "dump").Output()
	must(t, err)
	return strings.ReplaceAll(string(dump), root, "")
}

func effectiveNRI(t *testing.T, root string) nriSettings {
	var dump struct {
		Plugins struct {
			NRI nriSettings `toml:"io.containerd.nri.v1.nri"`
		}
	}
	must(t, toml.Unmarshal([]byte(effectiveConfig(t, root)), &dump))
	return dump.Plugins.NRI
}
