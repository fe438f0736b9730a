package kube

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/test/fixture/roottest"
)

// connect returns a client of a server, and the results that it reports.
func connect(t *testing.T, api http.HandlerFunc) (*Client, func(token string), <-chan error) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer right" {
			http.Error(w, "no JSON", http.StatusUnauthorized)
			return
		}
		api(w, r)
	}))
	t.Cleanup(server.Close)
	file, reports := filepath.Join(t.TempDir(), "kubeconfig"), make(chan error, 100)
	client := New(t.Context(), file, func(err error) { reports <- err })
	roottest.WantError(t, <-reports, "has a current context")
	login := func(token string) {
		roottest.Must(t, os.WriteFile(file, fmt.Appendf(nil, `{"current-context": "a", "users": [{"name": "a", "user": {"token": %q}}],
			"clusters": [{"name": "a", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}],
			"contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}]}`, token, server.URL+"/prefix/"), 0o600))
	}
	login("right")
	return client, login, reports
}

var pod = Pod{"team", "pod", "uid"}

func TestObstacleToARestart(t *testing.T) {
	const ours = `"uid": "uid"`
	stored := make(chan string, 1)
	client, _, _ := connect(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, <-stored) })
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
		{`"uid": "its successor", "deletionTimestamp": "2026-01-01T00:00:00Z"`, "Always", `"containers": [{"name": "c"}]`, "does not know its pod"},
		{`"uid": "mirror", "annotations": {"kubernetes.io/config.mirror": "uid"}`, "Always", `"containers": [{"name": "c"}]`, ""},
	} {
		text := `{"metadata": {` + c.metadata + `}, "spec": {"restartPolicy": "` + c.policy + `", ` + c.containers + `}}`
		stored <- text
		check, err := client.CheckRestart(t.Context(), pod, "c")
		got := cmp.Or(problem.Of(err).Cause, check.Obstacle)
		stored <- text
		stopping, err := client.IsStopping(t.Context(), pod)
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") || stopping != (c.want == "being deleted") || err != nil {
			t.Errorf("%+v: got %q, %t, %v", c, got, stopping, err)
		}
	}
}

func TestCredentialsThatAreCorrectedAreUsedAndNamesStayNames(t *testing.T) {
	paths := make(chan string, 10)
	client, login, reports := connect(t, func(w http.ResponseWriter, r *http.Request) {
		paths <- r.URL.RequestURI()
		_, _ = io.WriteString(w, `{"metadata": {"uid": "uid"}}`)
	})
	login("wrong")
	_, _ = client.CheckRestart(t.Context(), pod, "c")
	roottest.WantError(t, <-reports, "Unauthorized", "has a current context")
	login("right")
	for _, name := range []string{"..", "../secrets", "a?watch=1"} {
		_, _ = client.CheckRestart(t.Context(), Pod{"team", name, "uid"}, "c")
	}
	if roottest.Must(t, <-reports); len(paths) != 1 || <-paths != "/prefix/api/v1/namespaces/team/pods/a%3Fwatch=1" {
		t.Error("a name has led to another path")
	}
}

func TestEventsAreCountedLimitedAndRetried(t *testing.T) {
	answers, requests := make(chan int, 10), make(chan string, 10)
	client, _, _ := connect(t, func(w http.ResponseWriter, r *http.Request) {
		var body struct {
			Reason string
			Count  int
		}
		_ = json.NewDecoder(r.Body).Decode(&body)
		requests <- fmt.Sprint(r.Method, " ", body.Reason, body.Count)
		w.WriteHeader(<-answers)
	})
	for _, reason := range []string{"A", "A", "A", "A", "Forbidden", "Overloaded"} {
		client.Warn(pod, "c", reason, "message")
	}
	for _, want := range []struct {
		request string
		answer  int
	}{
		{"POST A1", http.StatusCreated}, {"PATCH 2", http.StatusOK}, {"PATCH 3", http.StatusNotFound}, {"POST A3", http.StatusCreated},
		{"POST Forbidden1", http.StatusForbidden}, {"POST Overloaded1", http.StatusTooManyRequests}, {"POST Overloaded1", http.StatusConflict},
	} {
		if answers <- want.answer; <-requests != want.request {
			t.Fatalf("want %s next", want.request)
		}
	}
}
