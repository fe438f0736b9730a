// Package docs holds the manual's claims to the tests.
package docs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"nri-nvidia-driver/test/fixture/roottest"
)

func read(t *testing.T, pattern string) string {
	files, err := filepath.Glob(pattern)
	roottest.Must(t, err)
	var all strings.Builder
	for _, file := range files {
		content, err := os.ReadFile(file)
		roottest.Must(t, err)
		all.Write(content)
	}
	return all.String()
}

func TestEachCellOfTheSupportTableHasATestOrSaysSo(t *testing.T) {
	// Only the core tests run on other runtimes than this one.
	const everyTestsRuntime = "containerd 2.2"
	sources := read(t, "../*/*_test.go")
	var rows [][]string
	for line := range strings.Lines(read(t, "../../docs/support.md")) {
		if cells := strings.Split(line, "|"); strings.HasPrefix(line, "| ") {
			rows = append(rows, cells[1:len(cells)-1])
		}
	}
	if len(rows) < 2 {
		t.Fatal("there is no table")
	}
	for _, row := range rows[1:] {
		test := strings.Trim(row[len(row)-1], "` ")
		for i, cell := range row[1 : len(row)-1] {
			runtime := strings.TrimSpace(rows[0][i+1])
			runs := strings.Contains(sources, "func "+test+"(t ") && (runtime == everyTestsRuntime || strings.HasPrefix(test, "TestCore"))
			if strings.HasPrefix(cell, " works") != runs || strings.Contains(cell, "no test") == runs {
				t.Errorf("%s on %s says %q, and whether %q runs there is %t", row[0], runtime, cell, test, runs)
			}
		}
	}
}
