package kube

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/rootfs/roottest"
)

func TestObstacleToARestart(t *testing.T) {
	const ours = `"uid": "uid"`
	for _, c := range []struct{ metadata, policy, containers, want string }{
		{ours, "Always", `"containers": [{"name": "c"}]`, ""},
		{ours, "OnFailure", `"initContainers": [{"name": "c"}]`, ""},
		{ours, "Never", `"containers": [{"name": "c"}]`, "policy is Never"},
		{ours, "Never", `"initContainers": [{"name": "c"}]`, "policy is Never"},
		{ours, "Never", `"initContainers": [{"name": "c", "restartPolicy": "Always"}]`, ""},
		{ours, "Always", `"containers": [{"name": "c", "restartPolicy": "Never"}]`, "policy is Never"},
		{ours, "Always", `"containers": [{"name": "c", "restartPolicy": "Always", "restartPolicyRules": [{"action": "RestartAllContainers"}]}]`, "other containers"},
		{ours, "Always", `"ephemeralContainers": [{"name": "c"}]`, "ephemeral"},
		{ours + `, "deletionTimestamp": "2026-01-01T00:00:00Z"`, "Always", `"containers": [{"name": "c"}]`, "being deleted"},
		{`"uid": "its successor"`, "Always", `"containers": [{"name": "c"}]`, "another pod"},
		{`"uid": "mirror", "annotations": {"kubernetes.io/config.mirror": "uid"}`, "Always", `"containers": [{"name": "c"}]`, ""},
	} {
		var pod corev1.Pod
		roottest.Must(t, json.Unmarshal([]byte(`{"metadata": {`+c.metadata+`}, "spec": {"restartPolicy": "`+c.policy+`", `+c.containers+`}}`), &pod))
		got := obstacle(&pod, "c")
		if !isPod(&pod, "uid") {
			got = "another pod"
		}
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestMissingCredentialsHaveAFix(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for _, kubeconfig := range []string{"", filepath.Join(t.TempDir(), "missing")} {
		if _, err := New(t.Context(), kubeconfig, nil); err == nil || !strings.Contains(problem.Of(err).Fix, "--kubeconfig") {
			t.Errorf("%q: got %v", kubeconfig, err)
		}
	}
}
