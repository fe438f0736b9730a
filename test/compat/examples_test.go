//go:build node

package compat

import (
	"path/filepath"
	"strings"
	"testing"
)

// The examples are all that is promised of pkg/, with discover.Find and discover.Error, which they use.
func TestReleasedExamplesRunOnTodaysPackages(t *testing.T) {
	eachRelease(t, func(t *testing.T, release checkout) {
		examples, err := filepath.Glob(release.path("pkg/*/example_test.go"))
		must(t, err)
		// The first release has none.
		if len(examples) == 0 && !strings.Contains(string(release), strings.Fields(releases)[0]) {
			t.Fatal("the release has no examples")
		}
		for _, example := range examples {
			file := filepath.Join(t.TempDir(), "example_test.go")
			write(t, file, strings.ReplaceAll(read(t, example), "/internal/hosttest", "/test/fixture/hosttest"))
			if log := output(t, today(), "go", "test", "-v", file); !strings.Contains(log, "--- PASS: Example") {
				t.Errorf("%s ran nothing:\n%s", example, log)
			}
		}
	})
}
