package docs

import (
	"os/exec"
	"regexp"
	"slices"
	"testing"

	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/hosttest"
	"nri-nvidia-driver/test/fixture/roottest"
)

// The Talos that is booted has few of the driver's files, so the guide is held to the whole list here.
func TestTalosLabelsCoverEachFileThatContainersGet(t *testing.T) {
	choice := regexp.MustCompile(`(?s)case .* esac`).FindString(block(t, "docs/install.md", "relabel"))
	talos := hosttest.Systems[slices.IndexFunc(hosttest.Systems, func(s hosttest.System) bool { return s.Name == "Talos 1.13" })]
	for _, version := range talos.Versions {
		root, _ := talos.Install(t, version)
		host, err := discover.Open(discover.Options{HostRoot: root})
		roottest.Must(t, err)
		t.Cleanup(host.Close)
		install, err := host.Install(version)
		roottest.Must(t, err)
		for _, file := range publish.Contents(install) {
			if file.Content != nil {
				continue
			}
			label, err := exec.Command("sh", "-c", "file=rootfs$0; "+choice+`; printf %s "$type"`, file.Source).Output()
			if err != nil || string(label) != "cni_plugin_t" {
				t.Errorf("%s gets the type %q, which pods may not use: %v", file.Source, label, err)
			}
		}
	}
}
