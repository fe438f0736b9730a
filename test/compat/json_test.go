//go:build node

package compat

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"nri-nvidia-driver/test/node"
)

var (
	jsonTag   = regexp.MustCompile(`json:"(\w+)`)
	checkName = regexp.MustCompile(`\.(?:pass|warn|fail)\("([\w-]+)"`)
)

func TestJSONKeysAndCheckNames(t *testing.T) {
	eachReleaseOnANode(t, func(t *testing.T, n *node.Node, release checkout) {
		var seen strings.Builder
		compare := func(what string, observe func(c checkout, found facts)) {
			released, current := facts{}, facts{}
			observe(release, released)
			observe(today(), current)
			// The hook makes them now, as the changelog says.
			maps.DeleteFunc(released, func(fact string, _ bool) bool { return strings.Contains(fact, ".containerEdits.mounts") })
			requireKept(t, what, released, current)
			seen.WriteString(released.String() + "\n")
		}
		compare("on a healthy node", func(c checkout, found facts) {
			// The first makes the device nodes, through which NVML is asked.
			addKeys(t, found, c, "cdi generate", "cdi generate --management", "version", "discover", "doctor --wait")
			// Only a release that has these settings reads them.
			for name, value := range map[string]string{"KUBECONFIG": "/absent", "CRI_SOCKET": node.Socket} {
				if strings.Contains(n.Read(release.path("docs/reference.md")), "--kubeconfig") {
					t.Setenv("NRI_NVIDIA_DRIVER_"+name, value)
				}
			}
			d := start(n, c, firstAddress)
			addKeys(t, found, c, "doctor")
			d.stop(n)
			addKeys(t, found, c, "cleanup")
		})

		n.Kernel.SteerNVML("lost 0")
		n.Write(node.Information(2), "")
		n.Must(os.Chmod("/tmp/nvidia-mps", 0o700))
		n.Change(func() { n.Write("/usr/local/lib/libnvcuvid.so."+node.Version, "cut short") })
		compare("on a troubled node", func(c checkout, found facts) {
			n.Command(c.plugin(), "cdi", "generate").OK()
			n.Must(os.Chmod("/dev/nvidia1", 0o600))
			addKeys(t, found, c, "discover", "doctor", "cleanup")
		})

		// What the release did not print is not guarded, so these nodes must bring out all that it can.
		for _, file := range n.Glob(release.path("pkg/discover/*.go"), release.path("internal/doctor/*.go")) {
			for pattern, prefix := range map[*regexp.Regexp]string{jsonTag: ".", checkName: "check "} {
				for _, m := range pattern.FindAllStringSubmatch(n.Read(file), -1) {
					if !strings.Contains(seen.String(), prefix+m[1]+" is ") {
						t.Errorf("nothing here makes the release print %s", m[0])
					}
				}
			}
		}
	})
}

// addKeys adds the path and type of all that some commands print, and the names of doctor's checks.
func addKeys(t *testing.T, found facts, c checkout, commands ...string) {
	for _, command := range commands {
		var stderr strings.Builder
		run := exec.Command(c.plugin(), append(strings.Fields(command), "--output", "json")...)
		run.Stderr = &stderr
		// doctor prints its report and fails, if a check does.
		text, err := run.Output()
		if !json.Valid(text) {
			t.Fatalf("%s printed no JSON: %v\n%s%s", run, err, text, &stderr)
		}
		found[command+": ends with "+run.ProcessState.String()] = true
		unlabelled := func(*yaml.Node) string { return "" }
		walk(parse(t, string(text)), command+": ", unlabelled, func(path string, value *yaml.Node) {
			found[path+" is "+jsonTypes[value.ShortTag()]] = true
			if strings.HasSuffix(path, ".checks[].name") {
				found[command+": check "+value.Value+" is made"] = true
			}
		})
	}
}

var jsonTypes = map[string]string{
	"!!map": "an object", "!!seq": "an array", "!!str": "a string",
	"!!int": "a number", "!!float": "a number", "!!bool": "a boolean", "!!null": "null",
}
