package doctor

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/status"
	. "nri-nvidia-driver/test/fixture/roottest"
)

// objects has an API server's answers, by the last part of their paths.
type objects map[string]string

func (o objects) check(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, exists := o[path.Base(r.URL.Path)]
		if !exists {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, answer)
	}))
	defer server.Close()
	kubeconfig := New(t, Files{"config": "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n" +
		"clusters: [{name: c, cluster: {server: '" + server.URL + "'}}]"}) + "/config"
	var f findings
	Must(t, f.checkCluster(t.Context(), kube.New(t.Context(), kubeconfig, func(error) {}), config.New()))
	return describe(t, f.checks)
}

func TestClusterAdviceTakesNothingThatWorksAway(t *testing.T) {
	list := func(items ...string) string { return `{"items": [` + strings.Join(items, ",") + `]}` }
	node := func(name, reason, gpus string) string {
		truth := map[bool]string{true: "True", false: "False"}[status.Reason(reason).Serves()]
		return fmt.Sprintf(`{"metadata": {"name": %q}, "status": {"allocatable": {"nvidia.com/gpu": %q},
			"conditions": [{"type": "GPUReady", "status": %q, "reason": %q, "message": "what"}]}}`, name, gpus, truth, reason)
	}
	policy := func(driver string) string {
		return list(`{"metadata": {"labels": {"helm.sh/chart": "gpu-operator-v1"}, "annotations": {"meta.helm.sh/release-name": "op"}}, "status": {"namespace": "ns"},
			"spec": {"toolkit": {"enabled": true}, "driver": {"enabled": true` + driver + `}}}`)
	}
	const running = `{"status": {"numberReady": 1}}`
	idle := list(node("a", "Ready", "0"))
	for name, c := range map[string]struct {
		objects
		has, lacks string
	}{
		"no GPU node":              {objects{"nodes": list(`{}`)}, "fail gpu-ready: no node", "allocator"},
		"a broken node":            {objects{"nodes": list(node("a", "Ready", "1"), node("b", "NoUVM", "0"))}, "fail gpu-ready: b is NoUVM: what", "fail allocator"},
		"a dead GPU":               {objects{"nodes": list(node("a", "SomeGPUsFaulty", "1"))}, "fail gpu-ready: a is", "fail allocator"},
		"its validator restarts":   {objects{"nodes": list(node("a", "Ready", "8")), "clusterpolicies": policy("")}, "warn gpu-operator", "--set"},
		"its one node reboots":     {objects{"nodes": strings.Replace(idle, `"a"`, `"a", "labels": {"nvidia.com/gfd.timestamp": "1"}`, 1), "clusterpolicies": policy("")}, "warn gpu-operator", "--set"},
		"no allocator":             {objects{"nodes": idle}, "devicePlugin.enabled=true", "gpu-operator"},
		"one on other nodes":       {objects{"nodes": list(node("a", "Ready", "0"), node("b", "Ready", "1"))}, "fail allocator: no GPU is offered on a,", "devicePlugin"},
		"DRA":                      {objects{"nodes": idle, "resourceslices": list(`{"spec": {"nodeName": "a"}}`)}, "ok allocator", "fail"},
		"an operator's defaults":   {objects{"nodes": idle, "clusterpolicies": policy("")}, "op nvidia/gpu-operator --version v1 -n ns --reset-then-reuse-values --set driver.enabled=false,toolkit", "devicePlugin"},
		"its driver runs":          {objects{"nodes": idle, "clusterpolicies": policy(""), "nvidia-driver-daemonset": running}, "--set toolkit", "driver.enabled"},
		"its driver has its CRD":   {objects{"nodes": idle, "clusterpolicies": policy(`, "useNvidiaDriverCRD": true`)}, "--set toolkit", "driver.enabled"},
		"it works on another node": {objects{"nodes": idle, "clusterpolicies": policy(""), "nvidia-operator-validator": running}, "ok gpu-operator", "--set"},
	} {
		if text := c.check(t); !strings.Contains(text, c.has) || strings.Contains(text, c.lacks) {
			t.Errorf("%s: want %q and not %q in\n%s", name, c.has, c.lacks, text)
		}
	}
}
