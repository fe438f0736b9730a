//go:build node

package compat

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

const (
	chartDir = "deployments/helm/nri-nvidia-driver"
	// cleanupKey swaps the whole chart for Jobs, and so would hide the effect of most other keys.
	cleanupKey = "cleanup.nodes"
)

func TestChartValues(t *testing.T) {
	t.Parallel()
	eachRelease(t, func(t *testing.T, release checkout) {
		t.Parallel()
		defaults := release.path(chartDir + "/values.yaml")
		settings := map[string]string{}
		split(t, settings, nil, parse(t, read(t, defaults)), parse(t, read(t, "testdata/values.yaml")))

		// --reuse-values puts the release's defaults in place of the chart's, so new keys are missing.
		reused := checkout(t.TempDir())
		must(t, os.CopyFS(reused.path(chartDir), os.DirFS(today().path(chartDir))))
		write(t, reused.path(chartDir+"/values.yaml"), read(t, defaults))

		rendered := map[string]manifest{}
		with := func(c checkout, keys []string) manifest {
			id := fmt.Sprint(c, keys)
			if rendered[id] == nil {
				files := []string{defaults}
				for _, key := range keys {
					files = append(files, settings[key])
				}
				rendered[id] = render(t, c, files)
			}
			return rendered[id]
		}
		// What two sets of keys do differently in the release, they must do now.
		compare := func(what string, one, other []string) {
			released := difference(with(release, one), with(release, other))
			for how, c := range map[string]checkout{"": today(), " with --reuse-values": reused} {
				requireKept(t, what+how, released, difference(with(c, one), with(c, other)))
			}
		}
		all := slices.Sorted(maps.Keys(settings))
		except := func(keys ...string) []string {
			return slices.DeleteFunc(slices.Clone(all), func(key string) bool { return slices.Contains(keys, key) })
		}
		for _, key := range except(cleanupKey) {
			// Each of these hides the effect of some others.
			rest := except(cleanupKey, key, "kubernetesAPI", "restartMissed", "serviceAccount.create", "updateStrategy")
			compare(key, rest, append(slices.Clip(rest), key))
		}
		compare("all keys", nil, except(cleanupKey))
		compare(cleanupKey, nil, []string{cleanupKey})
		compare("all keys in the cleanup Jobs", []string{cleanupKey}, all)

		// The API server refuses an upgrade that changes a selector.
		for name, fields := range with(release, nil) {
			if old, current := selector(fields), selector(with(today(), nil)[name]); !maps.Equal(old, current) {
				t.Errorf("the selector of %s was\n%s\nand is\n%s", name, old, current)
			}
		}
	}, "conda")
}

// split writes one values file for each key of the defaults, with its custom value.
func split(t *testing.T, settings map[string]string, path []string, defaults, custom *yaml.Node) {
	if defaults.Kind == yaml.MappingNode && len(defaults.Content) > 0 {
		for pair := range slices.Chunk(defaults.Content, 2) {
			split(t, settings, append(path, pair[0].Value), pair[1], child(custom, pair[0].Value))
		}
		return
	}
	key := strings.Join(path, ".")
	if custom.IsZero() {
		t.Fatalf("give %s a value in testdata/values.yaml", key)
	}
	for _, name := range slices.Backward(path) {
		custom = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{{Kind: yaml.ScalarNode, Value: name}, custom}}
	}
	text, err := yaml.Marshal(custom)
	must(t, err)
	settings[key] = filepath.Join(t.TempDir(), "values.yaml")
	write(t, settings[key], string(text))
}

// A manifest has the fields of each object, by its kind and name.
type manifest map[string]facts

func render(t *testing.T, c checkout, valueFiles []string) manifest {
	text := output(t, c, today().path(".tools/conda/bin/helm"),
		"template", "gpu", chartDir, "--namespace", "drivers", "--values", strings.Join(valueFiles, ","))
	// The default tag is meant to differ between releases.
	var version string
	must(t, child(parse(t, read(t, c.path(chartDir+"/Chart.yaml"))), "appVersion").Decode(&version))
	objects := manifest{}
	for _, document := range strings.Split("\n"+text, "\n---\n")[1:] {
		object, fields := parse(t, document), facts{}
		walk(object, "", byName, func(path string, value *yaml.Node) {
			if value.Kind == yaml.ScalarNode {
				fields[path+" = "+strings.Replace(value.Value, ":"+version, ":VERSION", 1)] = true
			}
		})
		objects[child(object, "kind").Value+"/"+byName(child(object, "metadata"))] = fields
	}
	return objects
}

// byName tells the items of a list apart. A role's rule goes by its resource, or one's verbs would hide another's.
func byName(item *yaml.Node) string {
	if resources := child(item, "resources"); resources.Kind == yaml.SequenceNode {
		return resources.Content[0].Value
	}
	return child(item, "name").Value
}

// difference leaves out the fields of an object that only one has, as values do not decide most of those.
func difference(one, other manifest) facts {
	found := facts{}
	for sign, pair := range map[string][2]manifest{"- ": {one, other}, "+ ": {other, one}} {
		for name, fields := range pair[0] {
			if pair[1][name] == nil {
				found[sign+name] = true
				continue
			}
			for field := range fields.without(pair[1][name]) {
				found[sign+name+" "+field] = true
			}
		}
	}
	return found
}

func selector(fields facts) facts {
	found := facts{}
	for field := range fields {
		if strings.HasPrefix(field, ".spec.selector.") {
			found[field] = true
		}
	}
	return found
}
