//go:build node

package compat

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"nri-nvidia-driver/test/node"
)

// facts are what a checkout shows, each as one line of text.
type facts map[string]bool

func (f facts) without(other facts) facts {
	rest := maps.Clone(f)
	maps.DeleteFunc(rest, func(fact string, _ bool) bool { return other[fact] })
	return rest
}

func (f facts) String() string { return strings.Join(slices.Sorted(maps.Keys(f)), "\n") }

// requireKept also fails if the release showed nothing, as that would prove nothing.
func requireKept(t *testing.T, what string, released, current facts) {
	t.Helper()
	if len(released) == 0 {
		t.Errorf("%s: found nothing in the release", what)
	}
	if lost := released.without(current); len(lost) > 0 {
		t.Errorf("%s: released, and now gone or changed:\n%s", what, lost)
	}
}

// awaitKept is requireKept for a daemon, which shows some things only once NVML has answered.
func awaitKept(t *testing.T, n *node.Node, what string, released facts, observe func() facts) {
	var current facts
	// Deferred, so that it names what is missing when the wait is given up.
	defer func() { requireKept(t, what, released, current) }()
	n.Eventually("the released "+what, func() bool {
		current = observe()
		return len(released.without(current)) == 0
	})
}

// parse reads YAML, and so JSON too.
func parse(t *testing.T, text string) *yaml.Node {
	t.Helper()
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil || len(document.Content) == 0 {
		t.Fatalf("no document (%v) in:\n%s", err, text)
	}
	return document.Content[0]
}

// child returns the value of a key, or an empty node.
func child(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return &yaml.Node{}
}

// walk visits a value and all within it. An item of a list has its label in the path, not its position.
func walk(value *yaml.Node, path string, label func(item *yaml.Node) string, visit func(string, *yaml.Node)) {
	visit(path, value)
	for i, inner := range value.Content {
		if value.Kind == yaml.SequenceNode {
			walk(inner, path+"["+label(inner)+"]", label, visit)
		} else if i%2 == 1 {
			walk(inner, path+"."+value.Content[i-1].Value, label, visit)
		}
	}
}
