//go:build node

package cluster

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

func TestEachOfTheDashboardsQueriesHasDataInRealPrometheus(t *testing.T) {
	node.Test(t, node.Config{Flags: append([]string{"--usage-metrics"}, node.Listening...), Needs: []string{"conda"}}, func(n *node.Node) {
		cluster{Cluster: &kube.Cluster{Node: n}}.Helm("template", chart, "--set=dashboard.enabled=true").OK("grafana_dashboard", "gpu_holder_info")
		var dashboard struct {
			Templating struct {
				List []struct{ Type, Query string }
			}
			Panels []struct {
				Title   string
				Targets []struct{ Expr string }
			}
		}
		n.Must(json.Unmarshal([]byte(n.Read(chart+"/dashboard.json")), &dashboard))
		n.Kernel.SteerNVML(fmt.Sprint("process 0 -1 ", n.PID(n.Background(node.Workload(""))), " 512"))
		n.Kernel.Xid(1, 79)
		startPrometheus(n, "{groups: []}")
		await := func(title, query string) {
			n.Eventually("data for "+title, func() bool {
				answer := askPrometheus("query?query=" + url.QueryEscape(strings.ReplaceAll(query, "$node", "gpu-1")))
				if strings.Contains(answer, `"status":"error"`) {
					n.Fatalf("%s: %s", title, answer)
				}
				return strings.Contains(answer, `"value"`)
			})
		}
		const onlyWhenBroken = "Nodes that cannot"
		var broken string
		for _, panel := range dashboard.Panels {
			if panel.Title == onlyWhenBroken {
				broken = panel.Targets[0].Expr
			} else {
				await(panel.Title, panel.Targets[0].Expr)
			}
		}
		metric, label, _ := strings.Cut(strings.TrimSuffix(strings.TrimPrefix(dashboard.Templating.List[1].Query, "label_values("), ")"), ", ")
		await("the list of nodes", fmt.Sprintf(`%s{%s="gpu-1"}`, metric, label))
		n.Kernel.Xid(0, 79)
		await(onlyWhenBroken, broken)
	})
}
