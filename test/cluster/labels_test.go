//go:build node

package cluster

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

// notOurs are the labels of feature discovery's that we leave out.
var notOurs = regexp.MustCompile(`gfd\.timestamp|gpu\.machine|gpu\.mode|mps\.capable|vgpu\.|\.engines\.|\.slices\.|\.multiprocessors`)

func TestLabelsAreThoseOfNVIDIAsFeatureDiscovery(t *testing.T) {
	test(t, node.Config{KernelInContainers: true}, func(c cluster) {
		c.Write(node.NVMLSettings, "")
		c.InstallSteered()
		image := c.Image(func(dir string) {
			c.Copy(node.Tools+"/device-plugin/gpu-feature-discovery", dir+"/usr/bin/gpu-feature-discovery")
		})
		runs := 0
		compare := func(strategy string, replicas int, resource string) {
			c.Helper()
			c.change(fmt.Sprintf("--set=devicePlugin.migStrategy=%s,devicePlugin.replicas=%d", strategy, replicas))
			c.AwaitPlugin()
			config := fmt.Sprintf("{version: v1, flags: {migStrategy: %s}", strategy)
			if replicas > 1 {
				config += fmt.Sprintf(", sharing: {timeSlicing: {resources: [{name: nvidia.com/%s, replicas: %d}]}}", resource, replicas)
			}
			runs++
			theirs := map[string]string{}
			for line := range strings.Lines(c.run(pod{
				name: fmt.Sprint("discovery-", runs), image: image, privileged: true, env: allGPUs,
				script: fmt.Sprintf("echo '%s}' >/tmp/config; gpu-feature-discovery --oneshot --use-node-feature-api=false --config-file=/tmp/config --output-file=/tmp/labels; cat /tmp/labels", config),
			}).Output) {
				if key, value, _ := strings.Cut(strings.TrimSpace(line), "="); strings.HasPrefix(key, "nvidia.com/") && !notOurs.MatchString(key) {
					theirs[key] = value
				}
			}
			// The operator sets this one.
			theirs["nvidia.com/gpu.present"] = "true"
			var ours map[string]string
			defer func() { c.Logf("%d labels under %s\ntheirs: %v\nours:   %v", len(theirs), config, theirs, ours) }()
			c.Eventually("the same labels", func() bool {
				ours = nil
				c.Must(json.Unmarshal([]byte(c.Kubectl("get", "node/node", "--output=jsonpath={.metadata.labels}").OK().Output), &ours))
				maps.DeleteFunc(ours, func(key, _ string) bool { return !strings.HasPrefix(key, "nvidia.com/") })
				return maps.Equal(ours, theirs)
			})
		}
		compare("mixed", 1, "")
		compare("single", 4, "gpu")
		c.Kernel.AddMIG(0, 1, 0)
		c.Kernel.AddMIG(0, 2, 0)
		compare("mixed", 1, "")
		c.Kernel.AddMIG(1, 1, 0)
		compare("mixed", 2, "mig-1g.2gb")
		compare("single", 1, "")
	})
}
