package docs

import (
	"os/exec"
	"strings"
	"testing"
)

// block returns the shell commands of a page that have some text.
func block(t *testing.T, page, text string) string {
	for part := range strings.SplitSeq(read(t, "../../"+page), "```sh\n") {
		if commands, _, _ := strings.Cut(part, "```"); strings.Contains(commands, text) {
			return commands
		}
	}
	t.Fatalf("%s has no command with %q", page, text)
	return ""
}

func TestTalosCommandsKeepTheNodesPlatformOrDoNothing(t *testing.T) {
	const cloudNode = `talosctl() { if [ "$2" = platformmetadata ]; then echo aws; else echo talosctl "$@"; fi; }
		docker() { echo docker "$@"; }; crane() { echo crane "$@"; }
	`
	run := func(commands string) string {
		output, _ := exec.Command("sh", "-c", cloudNode+commands).Output()
		return string(output)
	}
	readme := block(t, "README.md", "siderolabs/imager")
	if got := run(readme); got != "" {
		t.Errorf("without the guide, they run\n%s", got)
	}
	if got := run(block(t, "docs/install.md", "NODE_IMAGE=") + readme); !strings.Contains(got, " installer --platform aws ") || !strings.Contains(got, "talosctl upgrade") {
		t.Errorf("with the guide, they run\n%s", got)
	}
}
