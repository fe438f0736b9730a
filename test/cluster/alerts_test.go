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

func startPrometheus(n *node.Node, rules string) {
	n.Write("/tmp/rules.yaml", rules)
	n.Write("/tmp/prometheus.yaml", `{global: {scrape_interval: 1s, evaluation_interval: 1s}, rule_files: [/tmp/rules.yaml],
  scrape_configs: [{job_name: nri-nvidia-driver, static_configs: [{targets: ["127.0.0.1:9402"], labels: {node: gpu-1}}]}]}`)
	n.Spawn(kube.Bin+"prometheus", "--config.file=/tmp/prometheus.yaml", "--storage.tsdb.path=/tmp/tsdb", "--web.listen-address=127.0.0.1:9090")
}

// askPrometheus returns nothing until that listens.
func askPrometheus(page string) string {
	response, err := http.Get("http://127.0.0.1:9090/api/v1/" + page)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return string(answer)
}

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

		n.Background(node.Validator(""))
		n.Plugin = n.StartPlugin(node.Listening...)
		startPrometheus(n, string(rules))
		awaitAlert := func(text string) {
			n.Eventually("alert "+text, func() bool { return strings.Contains(askPrometheus("alerts"), text) })
		}
		awaitAlert("Pod default/pod")
		n.Run(node.Validator("true").WithEnv("NVIDIA_VISIBLE_DEVICES=7")).Fails()
		awaitAlert("NriNvidiaDriverRefusingContainers")
		n.Kernel.AddMIG(1, 1, 0)
		n.Kernel.AddMIG(1, 2, 0)
		n.AwaitMetric(`gpu_memory_total_bytes{gpu="0:1",uuid="` + node.MIGUUID(1, 2, 0) + `"} 2.147483648e+09`)
		n.Kernel.Log(node.XidLine(node.BusID(1), " GPU-I:02", 48, "An uncorrectable double bit error"))
		awaitAlert("NriNvidiaDriverFaultyGPU")
		for _, fault := range []struct {
			alert string
			cause func()
		}{
			{"NriNvidiaDriverDisconnected", func() { n.Containerd.Stop(syscall.SIGTERM) }},
			{"CUDA: FabricNotReady", func() { n.StartContainerd(); n.Kernel.AddSwitch() }},
			{"CUDA: NoHealthyGPU", func() { n.Kernel.Xid(0, 79); n.Kernel.Xid(1, 79) }},
			{"CUDA: NoUVM", func() { n.Kernel.SetUVM(0) }},
			{"CUDA: NoModule", n.Kernel.Unload},
			{"NriNvidiaDriverUnusable", func() { n.Kernel.Load(node.NewerVersion) }},
		} {
			fault.cause()
			awaitAlert(fault.alert)
		}

		n.Plugin.Stop(syscall.SIGTERM)
		n.StartBulky(8, 8)
		n.Spawn(node.Binary, node.Listening...)
		awaitAlert("is too large for NRI")
	})
}
