package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
)

func TestOnlyAnAnswerThatMayMeanAbsenceFreesATag(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	for status, free := range map[int]bool{http.StatusNotFound: true, http.StatusForbidden: true, http.StatusBadRequest: false, http.StatusTooManyRequests: false} {
		registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/v2/" {
				w.WriteHeader(status)
			}
		}))
		p := publisher{registry: strings.TrimPrefix(registry.URL, "http://")}
		tag, err := p.tag("image", "1.2.3")
		if err != nil {
			t.Fatal(err)
		}
		if err := p.checkFree(artifact{tag, empty.Index}); (err == nil) != free {
			t.Errorf("after %d: %v", status, err)
		}
		registry.Close()
	}
}
