//go:build node

package compat

import (
	"path/filepath"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestGoAPI(t *testing.T) {
	eachRelease(t, func(t *testing.T, release checkout) {
		packages := strings.Fields(output(t, release, "go", "list", "./pkg/..."))
		if len(packages) == 0 {
			t.Fatal("the release has no packages")
		}
		for _, name := range packages {
			if found := incompatible(t, release, today(), name); found != "" {
				t.Errorf("%s:\n%s", name, found)
			}
		}
	}, "apidiff")
}

// apidiff exits with 0 whatever it finds.
func TestGoAPICheckTellsABreakFromGrowth(t *testing.T) {
	node.Need(t, "apidiff")
	module := func(source string) checkout {
		c := checkout(t.TempDir())
		write(t, c.path("go.mod"), "module m\ngo 1.26\n")
		write(t, c.path("p/p.go"), "package p\n"+source)
		return c
	}
	old := module("type E struct{ A string }\n")
	for source, breaks := range map[string]bool{
		"type E struct{ A, B string }\nfunc F() {}\n": false, "type E struct{ A int }\n": true,
	} {
		if found := incompatible(t, old, module(source), "m/p"); (found != "") != breaks {
			t.Errorf("%s: found %q", source, found)
		}
	}
}

func incompatible(t *testing.T, old, current checkout, name string) string {
	apidiff, export := today().path(".tools/apidiff/apidiff"), filepath.Join(t.TempDir(), "export")
	output(t, old, apidiff, "-w", export, name)
	return output(t, current, apidiff, "-incompatible", export, name)
}
