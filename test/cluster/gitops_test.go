//go:build node

package cluster

import (
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestGitOpsManifestsPassTheirSchemasAndNameThisChart(t *testing.T) {
	test(t, node.Config{Needs: []string{"gitops"}}, func(c cluster) {
		const crds = node.Tools + "/gitops/crds"
		c.Kubectl("create", "-f", crds).OK()
		c.Kubectl("wait", "--for=condition=Established", "-f", crds).OK()
		c.Kubectl("create", "namespace", "argocd").OK()
		for _, tool := range []struct{ file, field, release, values, source, version string }{
			{"flux.yaml", "chartRef", "helmrelease", ".spec.values", "ocirepository", ".spec.ref.tag"},
			{"argocd.yaml", "syncPolicy", "application", ".spec.source.helm.valuesObject", "application", ".spec.source.targetRevision"},
		} {
			file := node.Repo + "/dist/" + tool.file
			c.Write("/tmp/typo.yaml", strings.Replace(c.Read(file), tool.field, "typo", 1))
			c.Kubectl("apply", "--validate=strict", "-f", "/tmp/typo.yaml").Fails(`unknown field "spec.typo"`)
			c.Kubectl("apply", "--validate=strict", "-f", file).OK()

			read := func(kind, path string) node.Result {
				return c.Kubectl("get", kind, "--all-namespaces", "--output=jsonpath={.items[0]"+path+"}").OK()
			}
			read(tool.source, tool.version).Has(c.OwnVersion())
			c.Write("/tmp/values.json", read(tool.release, tool.values).Output)
			c.Helm("template", node.Repo+"/dist/nri-nvidia-driver-chart.tgz", "--values=/tmp/values.json").OK("NRI_NVIDIA_DRIVER_DEVICE_PLUGIN")
		}
	})
}
