//go:build node

package cluster

import (
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

func TestAlertRulesFireInRealPrometheus(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true, Needs: []string{"conda"}}, func(n *node.Node) {
		render := func(template string) string {
			return cluster{Cluster: &kube.Cluster{Node: n}}.Helm("template", chart, "--set=prometheusRule.enabled=true,podMonitor.enabled=true,podMonitor.labels.team=gpu", "--show-only=templates/"+template).OK().Output
		}
		var object struct {
			Metadata struct{ Labels map[string]string }
			Spec     yaml.Node
		}
		if n.Must(yaml.Unmarshal([]byte(render("podmonitor.yaml")), &object)); object.Metadata.Labels["team"] != "gpu" {
			t.Errorf("the PodMonitor's labels: %v", object.Metadata.Labels)
		}
		n.Must(yaml.Unmarshal([]byte(render("prometheusrule.yaml")), &object))
		rules, err := yaml.Marshal(&object.Spec)
		n.Must(err)
		n.Write("/tmp/rules.yaml", string(rules))
		n.Write("/tmp/prometheus.yaml", `{global: {scrape_interval: 1s, evaluation_interval: 1s}, rule_files: [/tmp/rules.yaml],
  scrape_configs: [{job_name: nri-nvidia-driver, static_configs: [{targets: ["127.0.0.1:9402"]}]}]}`)

		n.Background(node.Validator(""))
		n.Plugin = n.StartPlugin(node.Listening...)
		n.Spawn(kube.Bin+"prometheus", "--config.file=/tmp/prometheus.yaml", "--storage.tsdb.path=/tmp/tsdb", "--web.listen-address=127.0.0.1:9090")
		awaitAlert := func(text string) {
			n.Eventually("alert "+text, func() bool {
				response, err := http.Get("http://127.0.0.1:9090/api/v1/alerts")
				if err != nil {
					return false
				}
				defer response.Body.Close()
				alerts, _ := io.ReadAll(response.Body)
				return strings.Contains(string(alerts), text)
			})
		}
		awaitAlert("Pod default/pod")
		n.Run(node.Validator("true").WithEnv("NVIDIA_VISIBLE_DEVICES=7")).Fails()
		awaitAlert("NriNvidiaDriverRefusingContainers")
		n.Kernel.Unload()
		n.Kernel.Load(node.NewerVersion)
		awaitAlert("NriNvidiaDriverUnusable")

		n.Plugin.Stop(syscall.SIGTERM)
		n.StartBulky(8, 8)
		n.Spawn(node.Binary, node.Listening...)
		awaitAlert("is too large for NRI")
	})
}
