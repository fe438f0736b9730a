package docs

import (
	"os/exec"
	"strings"
	"testing"

	"nri-nvidia-driver/test/manual"
)

// block returns the shell commands of a page that have some text.
func block(t *testing.T, page, text string) string {
	commands, err := manual.Block(read(t, "../../"+page), text)
	if err != nil {
		t.Fatalf("%s: %v", page, err)
	}
	return commands
}

func TestTalosCommandsKeepTheNodesPlatformOrDoNothing(t *testing.T) {
	const cloudNode = `NVIDIA_MODULES=modules NVIDIA_TOOLKIT=toolkit
		talosctl() { if [ "$2" = platformmetadata ]; then echo aws; else echo talosctl "$@"; fi; }
		docker() { echo docker "$@"; }; crane() { echo crane "$@"; }
	`
	run := func(commands string) string {
		output, _ := exec.Command("sh", "-c", cloudNode+commands).Output()
		return string(output)
	}
	upgrade := block(t, "docs/install.md", "siderolabs/imager")
	if got := run(upgrade); got != "" {
		t.Errorf("without the steps before, they run\n%s", got)
	}
	if got := run(block(t, "docs/install.md", "NODE_IMAGE=") + upgrade); !strings.Contains(got, " installer --platform aws ") || !strings.Contains(got, "talosctl upgrade") {
		t.Errorf("with those, they run\n%s", got)
	}
}
