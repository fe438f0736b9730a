package kube

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/test/fixture/roottest"
)

func TestObstacleToARestart(t *testing.T) {
	const ours = `"uid": "uid"`
	for _, c := range []struct{ metadata, policy, containers, want string }{
		{ours, "Always", `"containers": [{"name": "c"}]`, ""},
		{ours, "OnFailure", `"initContainers": [{"name": "c"}]`, ""},
		{ours, "Never", `"containers": [{"name": "c"}]`, "policy is Never"},
		{ours, "Never", `"initContainers": [{"name": "c"}]`, "policy is Never"},
		{ours, "Never", `"initContainers": [{"name": "c", "restartPolicy": "Always"}]`, "policy is Never"},
		{ours, "Never", `"containers": [{"name": "c", "restartPolicy": "Always"}]`, "policy is Never"},
		{ours, "OnFailure", `"initContainers": [{"name": "c", "restartPolicy": "Always"}]`, ""},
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

func TestCredentialsThatComeLateOrAreMendedAreUsed(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); r.Header.Get("Authorization") != "Bearer right" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_, _ = fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": "uid"}}`)
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "kubeconfig")
	var reported error
	client := New(t.Context(), file, func(err error) { reported = err })
	for _, token := range []string{"wrong", "right"} {
		if reported == nil || !strings.Contains(problem.Of(reported).Fix, file) {
			t.Errorf("before the %s token: %v", token, reported)
		}
		roottest.Must(t, os.WriteFile(file, fmt.Appendf(nil, `{"current-context": "a", "users": [{"name": "a", "user": {"token": %q}}],
			"clusters": [{"name": "a", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}],
			"contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}]}`, token, server.URL), 0o600))
		_, _ = client.AfterKill(t.Context(), Pod{"team", "pod", "uid"}, "c")
	}
	roottest.Must(t, reported)
}
