//go:build node

package compat

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"regexp"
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
			if found := incompatible(t, release, today(), name); len(found) > 0 {
				t.Errorf("%s:\n%s", name, found)
			}
		}
	}, "apidiff")
}

// apidiff exits with 0 whatever it finds, and we overrule it on moved types.
func TestGoAPICheckTellsABreakFromGrowth(t *testing.T) {
	const (
		fields = "type E struct{ A, B string }\n"
		method = "func (*E) M() {}\n"
		alias  = "import \"m/internal/q\"\ntype E = q.E\n"
	)
	module := func(public, internal string) checkout {
		c := checkout(t.TempDir())
		write(t, c.path("go.mod"), "module m\ngo 1.26\n")
		write(t, c.path("p/p.go"), "package p\n"+public)
		write(t, c.path("internal/q/q.go"), "package q\n"+internal)
		return c
	}
	node.Need(t, "apidiff")
	old := module(fields+method, "")
	for name, change := range map[string]struct {
		public, internal string
		breaks           bool
	}{
		"additions":             {"type E struct{ A, B, C string }\nfunc F() {}\n" + method, "", false},
		"lost method":           {fields, "", true},
		"moved":                 {alias, fields + method, false},
		"moved, lost method":    {alias, fields, true},
		"moved, changed field":  {alias, "type E struct{ A string; B int }\n" + method, true},
		"moved, not comparable": {alias, "type E struct{ A, B string; c []int }\n" + method, true},
	} {
		found := incompatible(t, old, module(change.public, change.internal), "m/p")
		if (len(found) > 0) != change.breaks {
			t.Errorf("%s: found %q", name, found)
		}
	}
}

// moved matches what apidiff says of a type that has become an alias of an internal one.
var moved = regexp.MustCompile(`^- (\w+): changed from (\w+) to \S+/internal/\S+$`)

func incompatible(t *testing.T, old, current checkout, name string) facts {
	apidiff, export := today().path(".tools/apidiff/apidiff"), filepath.Join(t.TempDir(), "export")
	output(t, old, apidiff, "-w", export, name)
	found := facts{}
	for line := range strings.Lines(output(t, current, apidiff, "-incompatible", export, name)) {
		line = strings.TrimSpace(line)
		match := moved.FindStringSubmatch(line)
		if match == nil || match[1] != match[2] {
			found[line] = true
			continue
		}
		// No caller can tell, if the members are kept. apidiff has not looked at those.
		for member := range members(t, old, name, match[1]).without(members(t, current, name, match[1])) {
			found["- "+match[1]+": moved, and lost "+member] = true
		}
	}
	return found
}

// members lists what callers may rely on in a type.
func members(t *testing.T, c checkout, packageName, typeName string) facts {
	loaded, err := importer.ForCompiler(token.NewFileSet(), "gc", func(name string) (io.ReadCloser, error) {
		return os.Open(strings.TrimSpace(output(t, c, "go", "list", "-export", "-f", "{{.Export}}", name)))
	}).Import(packageName)
	must(t, err)
	named, found := loaded.Scope().Lookup(typeName).Type(), facts{}
	if types.Comparable(named) {
		found["comparability"] = true
	}
	if structure, ok := named.Underlying().(*types.Struct); ok {
		for field := range structure.Fields() {
			if field.Exported() {
				found["field "+field.Name()+" "+field.Type().String()] = true
			}
		}
	} else {
		found["its underlying "+named.Underlying().String()] = true
	}
	for kind, receiver := range map[string]types.Type{"value": named, "pointer": types.NewPointer(named)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			if method.Obj().Exported() {
				found[kind+" method "+method.Obj().Name()+" "+method.Type().String()] = true
			}
		}
	}
	return found
}
