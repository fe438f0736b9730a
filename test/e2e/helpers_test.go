//go:build node

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"nri-nvidia-driver/test/node"
)

func awaitStatus(n *node.Node, page string, want int) {
	n.Helper()
	n.Eventually(page, func() bool { status, _ := n.Fetch(page); return status == want })
}

// awaitNVML waits until containers are served with NVML's first answer.
func awaitNVML(n *node.Node) {
	n.Helper()
	n.Plugin.Await("NVML has answered")
}

// throughout requires something to hold for a few rounds of the plugin's poll.
func throughout(n *node.Node, span time.Duration, what string, holds func() bool) {
	n.Helper()
	for start := time.Now(); time.Since(start) < span; time.Sleep(5 * time.Millisecond) {
		if !holds() {
			n.Fatalf("it did not last that %s", what)
		}
	}
}

const ourSpec = "/run/cdi/nri-nvidia-driver.json"

// fileHas returns a condition on a file that may come and go.
func fileHas(file, text string) func() bool {
	return func() bool {
		content, _ := os.ReadFile(file)
		return strings.Contains(string(content), text)
	}
}

func requireMounts(n *node.Node, want []string) {
	n.Helper()
	if got := n.Mounts(); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		n.Fatalf("the mounts are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// treeState describes everything under a directory, closely enough to show any write.
func treeState(n *node.Node, dir string) string {
	var state strings.Builder
	n.Must(filepath.Walk(dir, func(file string, info fs.FileInfo, err error) error {
		if err == nil {
			fmt.Fprintln(&state, file, info.Mode(), info.Size(), info.ModTime())
		}
		return err
	}))
	return state.String()
}

func generations(n *node.Node) []string { return n.Glob(node.StateDir + "/generations/*") }
